//! Files that came through `~/Imported`, or leave through `~/Host`.

use lacuna_protocol::guest::ReviewReason;

use crate::host::{Host, deleted, file};

#[test]
fn two_imports_of_one_name_each_go_back_to_their_own_original() {
    let host = Host::with("mkdir a b p; for name in a/n b/n p/x p/y; do echo old >$name; done");
    let imports = [("n", "a/n", false), ("n (2)", "b/n", false), ("p", "p", false)];
    let changes = [
        file("Imported/n", "A"),
        file("Imported/n (2)", "B"),
        file("Imported/p/.hidden", "h"),
        deleted("Imported/p/x"),
    ];
    assert_eq!(host.review_for(ReviewReason::End, &imports, changes).save_all().saved, 4);
    assert_eq!(host.files(), "./a/n:A ./b/n:B ./p/.hidden:h ./p/y:old");
}

#[test]
fn an_opened_document_stays_beside_the_new_one_unless_the_user_says_otherwise() {
    let mut host = Host::with("echo old >a.pdf; chmod 640 a.pdf");
    host.rules.saved_unasked.push(host.path("a.pdf").into());
    let review = |host: &Host, reason, text| {
        host.review_for(reason, &[("a.pdf", "a.pdf", true)], [file("Imported/a.pdf", text)])
    };
    assert_eq!(review(&host, ReviewReason::End, "first").save_all().surprises(), [""; 0]);
    assert_eq!(
        (&*host.files(), &*host.sh("stat -c %a 'a (2).pdf'")),
        ("./a (2).pdf:first ./a.pdf:old", "640")
    );

    let mut session = review(&host, ReviewReason::End, "second");
    session.review.replaces = session.review.has_originals();
    session.save_all();
    assert_eq!(host.sh("cat a.pdf"), "second");
    review(&host.restarted(), ReviewReason::Save, "third").save_all();
    assert_eq!(host.files(), "./a (2).pdf:first ./a.pdf:third");
}

#[test]
fn an_offered_folder_keeps_its_shape_and_an_offer_replaces_nothing() {
    let host = Host::with("mkdir d; echo own >d/x; echo own >a");
    let changes = [
        file("Host/d/x", "x"),
        file("Host/d/.git/HEAD", "h"),
        file("Host/a", "a"),
        file("Documents/b", "b"),
    ];
    host.review_for(ReviewReason::Offer, &[], changes).save_all();
    assert_eq!(
        host.files(),
        "./Documents/b:b ./a (2):a ./a:own ./d (2)/.git/HEAD:h ./d (2)/x:x ./d/x:own"
    );
    assert_eq!(host.sh("stat -c %a Documents Documents/b"), "700\n600");
}
