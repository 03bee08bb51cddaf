use lacuna_guest::token::{Token, ssh};
use lacuna_token::{KeyFile, KeyFileError};

use crate::{Folder, MAKE_KEYS, open};

#[test]
fn each_format_gives_the_same_key_and_only_for_its_passphrase() {
    let folder = Folder::with(&format!(
        r#"{MAKE_KEYS}
        for key in rsa ec p384 p521 ed; do
            openssl pkey -in $key -outform DER -out $key-der
            openssl pkcs8 -topk8 -in $key -nocrypt -outform DER -out $key-pkcs8-der
            openssl pkcs8 -topk8 -in $key -outform DER -passout env:P -out $key-locked-der
            openssl req -new -x509 -utf8 -subj /CN=Jürgen -key $key -out certificate
            pkcs12="openssl pkcs12 -export -inkey $key -in certificate -name Jürgen"
            $pkcs12 -passout pass: -out $key-p12; $pkcs12 -passout env:P -out $key-locked-p12
            $pkcs12 -legacy -passout env:P -out $key-locked-legacy-p12
            openssl pkcs12 -nodes -in $key-p12 -passin pass: -out $key-from-p12; rm certificate
            openssl pkey -in $key -aes256 -passout env:P -out $key-locked-aes
            openssl pkcs8 -topk8 -in $key -v2 des3 -passout env:P -out $key-locked-des
            openssl req -new -x509 -subj /CN=a -key $key | cat - $key >$key-with-certificate
            openssl pkey -in $key -text -out $key-with-text
        done
        openssl pkcs8 -topk8 -in ec -scrypt -scrypt_N 1024 -passout env:P -out ec-locked-scrypt
        echo "$P" >words
        for key in rsa ec p384 p521; do
            openssl pkey -in $key -traditional -out $key-old
            openssl pkey -in $key -traditional -aes128 -passout env:P -out $key-locked-old
            for version in 2 3; do
                puttygen="puttygen $key-old --ppk-param version=$version,memory=64,passes=1"
                $puttygen -o $key-ppk$version; $puttygen -P --new-passphrase words -o $key-locked-ppk$version
            done
            cp $key $key-ssh; chmod 600 $key-ssh; ssh-keygen -p -N '' -f $key-ssh
            for cipher in 3des-cbc aes256-ctr aes128-cbc aes256-gcm@openssh.com chacha20-poly1305@openssh.com; do
                cp $key-ssh $key-locked-$cipher; ssh-keygen -p -a 1 -Z $cipher -N "$P" -f $key-locked-$cipher
            done
        done; rm -r words .putty"#
    ));
    let names = std::fs::read_dir(&folder.0).unwrap().map(|it| it.unwrap().file_name());
    let names: Vec<_> = names.map(|it| it.into_string().unwrap()).collect();
    assert_eq!(names.len(), 109);
    for name in names {
        let first = folder.key(name.split('-').next().unwrap()).unwrap();
        assert_eq!(folder.key(&name).map(|it| it.public() == first.public()), Ok(true), "{name}");
        let (file, is_locked) =
            (KeyFile::parse(&folder.read(&name)).unwrap(), name.contains("locked"));
        let refusal = is_locked.then_some(KeyFileError::WrongPassphrase);
        assert_eq!(
            (file.is_encrypted(), file.unlock(b"wrong").err()),
            (is_locked, refusal.clone()),
            "{name}"
        );
        assert_eq!(file.unlock(b"").err(), refusal, "{name}");
    }
}

#[test]
fn ssh_keygens_own_keys_have_the_public_halves_that_it_wrote() {
    let folder = Folder::with(
        r#"for kind in rsa ecdsa ed25519; do ssh-keygen -q -t $kind -C $kind -N "$P" -a 1 -f $kind; done
        for name in $(seq 16); do
            ssh-keygen -q -t ecdsa -b 521 -C $name -N '' -f $name; puttygen $name -o $name.ppk
        done; puttygen ed25519 --old-passphrase /dev/stdin -P --new-passphrase /dev/null -o ed25519.ppk <<END
$P
END"#,
    );
    // Half of all scalars on P-521 are written a byte shorter.
    for name in ["rsa", "ecdsa", "ed25519"]
        .map(String::from)
        .into_iter()
        .chain((1..=16).map(|it| it.to_string()))
    {
        let token = Token { name: name.clone(), key: folder.key(&name).unwrap().public().clone() };
        if !name.contains("sa") {
            assert_eq!(*folder.key(&format!("{name}.ppk")).unwrap().public(), token.key);
        }
        assert_eq!(ssh::line(&token).as_bytes(), folder.read(&format!("{name}.pub")));
    }
}

#[test]
fn a_file_opens_as_people_save_it() {
    let folder = Folder::with(
        r#"ssh-keygen -q -t ed25519 -N '' -f ssh; openssl genpkey -algorithm ed25519 -out new
        openssl ecparam -genkey -name prime256v1 | openssl ec -aes128 -passout env:P -out old"#,
    );
    let putty = Folder::with(
        r#"puttygen -t ed25519 -C "$(printf 'J\374rgen')" --new-passphrase /dev/null -o key
        { printf '\357\273\277\n'; LC_ALL=C sed 's/$/\r\n/' key; } >saved"#,
    );
    assert_eq!(putty.key("saved").unwrap().public(), putty.key("key").unwrap().public());
    for name in ["ssh", "new", "old"] {
        let (text, key) =
            (String::from_utf8(folder.read(name)).unwrap(), folder.key(name).unwrap());
        let variants = [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            format!("\n\n  {}", text.replace('\n', " \n\n\t")),
            text.trim_end().into(),
        ];
        for variant in variants {
            assert_eq!(open(variant.as_bytes()).unwrap().public(), key.public(), "{variant:?}");
        }
    }
}

#[test]
fn what_is_no_key_for_a_token_gets_its_cause() {
    let folder = Folder::with(&format!(
        r#"{MAKE_KEYS}; ssh-keygen -q -t ed25519 -N '' -f ssh; ssh-keygen -e -f ssh >rfc4716
        openssl pkey -in rsa -pubout -out public; openssl req -new -x509 -subj /CN=a -key ec -out certificate
        openssl x509 -in certificate -outform DER -out der; openssl pkey -in ec -pubout -outform DER -out public-der
        openssl pkcs12 -export -nokeys -in certificate -passout env:P -out keyless; iconv -t UTF-16 ed >utf16; : >empty; cat rsa ec >two
        head -n 3 ssh >cut; sed 3d rsa >gap; sed 3d ssh >ssh-gap; truncate -s 2M long
        openssl genrsa -out small 2040; openssl ecparam -genkey -name secp256k1 -out k256
        openssl genpkey -algorithm ed448 -out ed448
        openssl genpkey -algorithm x25519 -aes128 -pass env:P -out x25519
        openssl pkcs8 -topk8 -in ed -v2 camellia256 -passout env:P -out camellia
        openssl ec -in ec -aria128 -passout env:P -out aria
        for part in key cert; do
            openssl pkcs12 -export -inkey ec -in certificate -${{part}}pbe camellia-256-cbc -passout env:P -out $part.p12
        done
        puttygen ssh -o plain.ppk; sed 's/^Encryption: .*/Encryption: serpent-cbc/' plain.ppk >serpent.ppk
        {{ head -n 1 ssh; sed '1d;$d' ssh | base64 -d | LC_ALL=C sed '1s/none/cast/' | base64; tail -n 1 ssh; }} >cast
        openssl pkcs8 -topk8 -in ed -scrypt -scrypt_p 8 -passout env:P -out scrypt"#
    ));
    let causes = [
        (
            KeyFileError::Public,
            &["ssh.pub", "rfc4716", "public", "certificate", "der", "public-der", "keyless"][..],
        ),
        (KeyFileError::Utf16, &["utf16"]),
        (KeyFileError::NoKey, &["empty"]),
        (KeyFileError::Several, &["two"]),
        (KeyFileError::Damaged, &["cut", "gap", "ssh-gap"]),
        (KeyFileError::TooLong, &["long"]),
        (KeyFileError::OtherSize(2040), &["small"]),
        (KeyFileError::OtherKind, &["k256", "ed448", "x25519"]),
        (
            KeyFileError::UnknownCipher("CAMELLIA-256-CBC".into()),
            &["camellia", "key.p12", "cert.p12"],
        ),
        (KeyFileError::UnknownCipher("serpent-cbc".into()), &["serpent.ppk"]),
        (KeyFileError::UnknownCipher("cast".into()), &["cast"]),
        (KeyFileError::UnknownCipher("ARIA-128-CBC".into()), &["aria"]),
        (KeyFileError::TooMuchMemory, &["scrypt"]),
    ];
    for (cause, names) in causes {
        names
            .iter()
            .for_each(|name| assert_eq!(folder.key(name).err(), Some(cause.clone()), "{name}"));
    }
}
