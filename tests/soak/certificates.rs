//! The desktop guest's programs use a token's certificate. The test stands in for the agent and the monitor.

use std::fs;
use std::os::unix::net::UnixListener;

use lacuna_base::frame;
use lacuna_images::recipe::KIT_FILES;
use lacuna_lab::{eventually, native_sh, native_spawn};
use lacuna_protocol::token::{Certificates, Token, TokenReply, TokenRequest};
use lacuna_token::{KeyFile, TokenKey};

use crate::guest_root::GuestRoot;

fn answer(key: &TokenKey, request: &TokenRequest) -> TokenReply {
    match request {
        TokenRequest::List => {
            TokenReply::Tokens(vec![Token { name: "key".into(), key: key.public().clone() }])
        }
        TokenRequest::Certificates(_) => {
            TokenReply::Certificates(Certificates { ssh: None, x509: key.chain().into() })
        }
        TokenRequest::Use(work) => key.perform(&work.scheme, &work.input),
    }
}

#[test]
fn libreoffice_signs_a_pdf_and_firefox_logs_in() {
    let root = GuestRoot::unpack();
    let folder = root.folder.path();
    native_sh(
        folder,
        "new() { name=$1; shift; openssl req -new -x509 -subj /CN=$name -newkey rsa:2048 -nodes -keyout $name.key -out $name.crt \"$@\"; }
        new issuer; by='-CA issuer.crt -CAkey issuer.key -addext basicConstraints=CA:FALSE'
        new owner $by -addext keyUsage=digitalSignature,nonRepudiation; new localhost $by -addext subjectAltName=DNS:localhost
        openssl pkcs12 -export -inkey owner.key -in owner.crt -certfile issuer.crt -passout pass:word -out owner.p12
        cp issuer.crt localhost.* home/; mkdir -p root/run/lacuna; rm root/usr/local/lib/lacuna-pkcs11.so",
    );
    fs::write(folder.join("root/usr/local/lib/lacuna-pkcs11.so"), KIT_FILES[1].1).unwrap();
    let key = KeyFile::parse(&fs::read(folder.join("owner.p12")).unwrap())
        .unwrap()
        .unlock(b"word")
        .unwrap();
    let listener = UnixListener::bind(folder.join("root/run/lacuna/token.sock")).unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let _gone = frame::receive(&client, 1 << 20)
                .and_then(|it| frame::send(&client, &answer(&key, &it)));
        }
    });

    let options = r#"{"SignPDF":{"type":"boolean","value":"true"},"SignCertificateSubjectName":{"type":"string","value":"CN=owner"}}"#;
    let checked = root.sh(&format!(
        "touch .runtime/desktop-is-up; . lacuna-desktop-env; echo text >a.txt; libreoffice --headless --convert-to 'pdf:writer_pdf_Export:{options}' a.txt; pdfsig -nocert a.pdf"
    ));
    assert!(checked.contains("Name: owner") && checked.contains("Signature is Valid"), "{checked}");

    // A person would trust the test's issuer, and choose the certificate in a dialog.
    native_sh(
        folder,
        r#"mkdir home/profile; certutil -N -d home/profile --empty-password
        certutil -A -d home/profile -n issuer -t C,, -i issuer.crt
        echo 'user_pref("security.default_personal_cert", "Select Automatically");' >home/profile/user.js"#,
    );
    let _browser = native_spawn(&mut root.command(
        "echo welcome >page; openssl s_server -accept 4433 -cert localhost.crt -key localhost.key -CAfile issuer.crt \
            -Verify 1 -verify_return_error -WWW >log 2>&1 &
        firefox-esr --profile profile https://localhost:4433/page",
    ));
    eventually("Firefox has logged in, and asks for the page", || {
        let log = fs::read_to_string(root.home().join("log")).unwrap_or_default();
        log.contains("CN = owner") && log.contains("FILE:page")
    });
}
