//! Real programs use the PKCS#11 module and the SSH agent, in a namespace whose `/run/lacuna` is the test's folder.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lacuna_base::frame;
use lacuna_guest::token::{
    Certificates, MAX_TOKEN_FRAME, MODULE, SOCKET, SSH_SOCKET, Token, TokenReply, TokenRequest, ssh,
};
use lacuna_images::recipe::KIT_FILES;
use lacuna_token::TokenKey;

use crate::{Folder, MAKE_KEYS};

const NAMES: [&str; 5] = ["rsa", "ec", "ed", "p384", "p521"];
/// `rsa` gets its certificate, its issuer's and a stranger's, in no order. `p384` gets one of OpenSSH's.
const CERTIFY: &str = r#"for name in issuer stranger; do openssl req -new -x509 -subj /CN=$name -key ec -out $name; done
    openssl req -new -x509 -subj /CN=owner -key rsa -CA issuer -CAkey ec -out owner \
        -addext basicConstraints=CA:FALSE -addext keyUsage=digitalSignature,nonRepudiation
    cat stranger issuer owner >>rsa
    ssh-keygen -q -t ed25519 -N '' -f authority; chmod 600 p384; ssh-keygen -y -f p384 >p384.pub
    ssh-keygen -q -s authority -I me -n me p384.pub"#;

struct Keys {
    keys: [TokenKey; 5],
    ssh_certificate: String,
    uses: AtomicUsize,
}

impl Keys {
    fn answer(&self, request: &TokenRequest) -> TokenReply {
        let token =
            |(name, key): (&str, &TokenKey)| Token { name: name.into(), key: key.public().clone() };
        match request {
            TokenRequest::List => {
                TokenReply::Tokens(NAMES.into_iter().zip(&self.keys).map(token).collect())
            }
            TokenRequest::Certificates(token) => TokenReply::Certificates(Certificates {
                ssh: ssh::certificate_in(&self.ssh_certificate, self.keys[*token].public()),
                x509: self.keys[*token].chain().into(),
            }),
            TokenRequest::Use(work) => {
                self.uses.fetch_add(1, Ordering::Relaxed);
                self.keys[work.token].perform(&work.scheme, &work.input)
            }
        }
    }
}

/// Returns the script's output, and how often it used a key.
#[track_caller]
fn run(script: &str) -> (String, usize) {
    let folder = Folder::with(&format!(
        "{MAKE_KEYS}; {CERTIFY}; for key in rsa ec ed p384 p521; do openssl pkey -in $key -pubout -out $key.public; done
        echo short >short; seq 5000 >long; openssl dgst -sha256 -binary long >digest"
    ));
    let ssh_certificate = String::from_utf8(folder.read("p384-cert.pub")).unwrap();
    let keys = Arc::new(Keys {
        keys: NAMES.map(|it| folder.key(it).unwrap()),
        ssh_certificate,
        uses: 0.into(),
    });
    let listen = |path: &str, serve: fn(UnixStream, &Keys) -> std::io::Result<()>| {
        let place = folder.0.path().join(Path::new(path).file_name().unwrap());
        let (listener, keys) = (UnixListener::bind(place).unwrap(), keys.clone());
        std::thread::spawn(move || {
            listener.incoming().for_each(|it| drop(serve(it.unwrap(), &keys)))
        });
    };
    listen(SOCKET, |client, keys| {
        frame::send(&client, &keys.answer(&frame::receive(&client, MAX_TOKEN_FRAME)?))
    });
    listen(SSH_SOCKET, |client, keys| ssh::serve(client, |request| Ok(keys.answer(request))));
    std::fs::write(folder.0.path().join(MODULE), KIT_FILES[1].1).unwrap();
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh"]);
    let output = folder.run(
        shell,
        &format!(
            r#"mount -t tmpfs run /run; mkdir /run/lacuna; mount --bind . /run/lacuna
            export SSH_AUTH_SOCK={SSH_SOCKET} PKCS11_MODULE_PATH=/run/lacuna/{MODULE}
            tool() {{ pkcs11-tool --module $PKCS11_MODULE_PATH --token-label "$@"; }}
            fails() {{ if "$@"; then exit 1; fi; }}
            {script}"#
        ),
    );
    (output, keys.uses.load(Ordering::Relaxed))
}

#[test]
fn openssh_lists_and_signs_and_can_add_no_key() {
    let (output, uses) = run(r#"ssh-add -L | grep -v -e -cert- >list; cut -d ' ' -f 1,3 list
        for key in rsa ec ed p384 p521; do
            grep " $key$" list >agent.pub; ssh-add -T agent.pub
            ssh-keygen -Y sign -n file -f agent.pub <long >signature
            echo me $(cat agent.pub) >signers
            ssh-keygen -Y verify -n file -f signers -I me -s signature <long >&2
        done
        chmod 600 rsa; [ "$(ssh-keygen -y -f rsa) rsa" = "$(head -n 1 list)" ]
        ssh-keygen -D $PKCS11_MODULE_PATH | grep -qF "$(head -n 1 list)"
        fails ssh-add rsa; fails ssh-add -D"#);
    assert_eq!(
        (&*output, uses),
        (
            "ssh-rsa rsa\necdsa-sha2-nistp256 ec\nssh-ed25519 ed\necdsa-sha2-nistp384 p384\necdsa-sha2-nistp521 p521\n",
            10
        )
    );
}

#[test]
fn the_agent_offers_a_certificate_for_its_own_key_only_and_signs_under_it() {
    let (output, uses) =
        run(r#"ssh-add -L | grep -e -cert- >offered.pub; cut -d ' ' -f 3 offered.pub
        ssh-keygen -Y sign -n file -f offered.pub <long >signature
        echo me cert-authority $(cat authority.pub) >signers
        ssh-keygen -Y verify -n file -f signers -I me -s signature <long >&2"#);
    assert_eq!((&*output, uses), ("p384\n", 1));
}

#[test]
fn nss_pairs_the_key_with_its_certificate_and_finds_the_issuer() {
    let (output, uses) =
        run(r#"tool rsa --list-objects --type cert | grep -o 'CN *=.*' | tr -d ' '
        tool rsa --read-object --type cert --id 01 | openssl x509 -inform DER | cmp owner
        mkdir nss; certutil -N -d nss --empty-password
        modutil -force -dbdir nss -add lacuna -libfile $PKCS11_MODULE_PATH >&2
        certutil -A -d nss -n issuer -t CT,C,C -i issuer
        cmsutil -S -d nss -N rsa:rsa -H SHA256 -Y NONE -i short -o signed
        openssl cms -verify -binary -inform DER -in signed -CAfile issuer"#);
    assert_eq!((&*output, uses), ("CN=owner\nCN=issuer\nshort\n", 1));
}

#[test]
fn pkcs11_tool_signs_with_each_mechanism_and_openssl_verifies_it() {
    let (_, uses) = run(
        r#"sign() { key=$1; shift; tool $key --sign -o signature -f openssl "$@"; }
        verify() { openssl dgst -verify $key.public -signature signature "$@" long; }
        for hash in SHA1 SHA224 SHA256 SHA384 SHA512; do
            sign rsa -m $hash-RSA-PKCS -i long; verify -$hash
            sign rsa -m $hash-RSA-PKCS-PSS -i long; verify -$hash -sigopt rsa_padding_mode:pss
            sign ec -m ECDSA-$hash -i long; verify -$hash
        done
        for key in p384 p521; do sign $key -m ECDSA-SHA512 -i long; verify -sha512; done
        sign rsa -m RSA-PKCS-PSS --hash-algorithm SHA256 --mgf MGF1-SHA1 --salt-len=-2 -i digest
        verify -sha256 -sigopt rsa_padding_mode:pss -sigopt rsa_mgf1_md:sha1 -sigopt rsa_pss_saltlen:222
        sign ec -m ECDSA -i digest --login --pin any; verify -sha256
        sign rsa -m RSA-PKCS -i short; openssl pkeyutl -verifyrecover -inkey rsa -in signature | cmp short
        for file in short long; do
            sign ed -m EDDSA -i $file; openssl pkeyutl -sign -rawin -inkey ed -in $file | cmp signature
        done
        tool rsa --read-object --type pubkey --id 01 | openssl pkey -pubin -inform DER | cmp rsa.public"#,
    );
    assert_eq!(uses, 22);
}

#[test]
fn openssl_signs_and_decrypts_through_its_engine() {
    let (_, uses) = run(r#"engine='-engine pkcs11 -keyform engine'
        for choice in rsa 'rsa -sigopt rsa_padding_mode:pss' ec p521; do
            set -- $choice; key=$1; shift
            openssl dgst $engine -sha384 -sign pkcs11:token=$key "$@" -out signature long
            openssl dgst -sha384 -verify $key.public "$@" -signature signature long
        done
        for options in '' '-pkeyopt rsa_oaep_md:sha256 -pkeyopt rsa_mgf1_md:sha512'; do
            set -- -pkeyopt rsa_padding_mode:oaep $options
            openssl pkeyutl -encrypt -pubin -inkey rsa.public "$@" -in short -out secret
            openssl pkeyutl -decrypt $engine -inkey pkcs11:object=rsa "$@" -in secret | cmp short
        done"#);
    assert_eq!(uses, 6);
}

#[test]
fn only_oaep_decrypts_and_no_private_number_can_be_read() {
    let (output, uses) = run(
        r#"encrypt() { openssl pkeyutl -encrypt -pubin -inkey rsa.public -in short -out secret "$@"; }
        encrypt -pkeyopt rsa_padding_mode:oaep -pkeyopt rsa_oaep_md:sha256
        tool rsa --decrypt -m RSA-PKCS-OAEP --hash-algorithm SHA256 -i secret | cmp short
        fails tool rsa --decrypt -m RSA-PKCS-OAEP --hash-algorithm SHA-1 -i secret
        encrypt; for mechanism in RSA-PKCS RSA-X-509; do fails tool rsa --decrypt -m $mechanism -i secret; done
        fails tool rsa --sign -m RSA-X-509 -i secret
        for key in rsa ec ed; do tool $key --list-objects --type privkey | grep Access; done"#,
    );
    assert_eq!(
        (output.split_whitespace().collect(), uses),
        (["Access:", "sensitive"].repeat(3), 2)
    );
}
