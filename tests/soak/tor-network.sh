#!/bin/sh
# tor-network.sh PACKAGES
# Runs a Tor network in the current folder and network namespace, from Debian's packages in the folder PACKAGES: three
# authorities, four further relays, an obfs4 bridge, and an onion service for port 7. Every relay is an exit, and asks the
# name server at 203.0.113.1. It writes the files "options" for a client, "bridge" and "onion", prints "ready", and ends with its input.
set -eu
mkdir root
for package in "$1"/*.deb; do dpkg-deb --fsys-tarfile "$package" | tar -x --no-same-owner -C root; done
mkdir bin
for program in tor tor-gencert obfs4proxy; do
    libraries=$PWD/root/lib/x86_64-linux-gnu
    printf '#!/bin/sh\nexec %s --library-path %s %s "$@"\n' "$libraries/ld-linux-x86-64.so.2" \
        "$libraries:$PWD/root/usr/lib/x86_64-linux-gnu" "$PWD/root/usr/bin/$program" >bin/$program
    chmod +x bin/$program
done
PATH=$PWD/bin:$PATH:/usr/sbin
echo nameserver 203.0.113.1 >resolv.conf
echo 'TestingTorNetwork 1' >options

relay() {
    mkdir -m 700 "$1" "$1/keys"
    ip address add "203.0.113.$1" dev lo
    printf '%s\n' "DataDirectory $PWD/$1" "Nickname relay$1" "Address 203.0.113.$1" "ORPort 203.0.113.$1:9001" 'SocksPort 0' \
        'AssumeReachable 1' 'AddressDisableIPv6 1' 'ContactInfo none' "ServerDNSResolvConfFile $PWD/resolv.conf" \
        'ServerDNSDetectHijacking 0' >"$1/torrc"
}

fingerprint() {
    tor --quiet -f "$1/torrc" --list-fingerprint >/dev/null
    cut -d ' ' -f 2 "$1/fingerprint"
}

for node in 11 12 13 14 15 16 17 20; do relay $node; done
for node in 11 12 13; do
    (cd $node/keys && echo | tor-gencert --create-identity-key --passphrase-fd 0 -a 203.0.113.$node:9030 2>/dev/null)
    identity=$(sed -n 's/^fingerprint //p' $node/keys/authority_certificate)
    echo "DirAuthority relay$node orport=9001 no-v2 v3ident=$identity 203.0.113.$node:9030 $(fingerprint $node)" >>options
    printf '%s\n' "DirPort 203.0.113.$node:9030" 'AuthoritativeDirectory 1' 'V3AuthoritativeDirectory 1' \
        'TestingV3AuthInitialVotingInterval 20' 'TestingV3AuthInitialVoteDelay 4' 'TestingV3AuthInitialDistDelay 4' \
        'V3AuthVotingInterval 60' 'V3AuthVoteDelay 4' 'V3AuthDistDelay 4' \
        'TestingDirAuthVoteExit *' 'TestingDirAuthVoteGuard *' 'TestingDirAuthVoteHSDir *' >>$node/torrc
done
for node in 11 12 13 14 15 16 17; do printf '%s\n' 'ExitRelay 1' 'ExitPolicy accept *:*' >>$node/torrc; done
bridge=$(fingerprint 20)
printf '%s\n' 'BridgeRelay 1' 'PublishServerDescriptor 0' 'ExtORPort auto' "ServerTransportPlugin obfs4 exec $PWD/bin/obfs4proxy" \
    'ServerTransportListenAddr obfs4 203.0.113.20:8443' >>20/torrc
mkdir -m 700 service
printf '%s\n' "DataDirectory $PWD/service" 'SocksPort 0' "HiddenServiceDir $PWD/service/keys" 'HiddenServicePort 7 203.0.113.1:7' >service/torrc

for node in 11 12 13 14 15 16 17 20 service; do
    cat options >>$node/torrc
    tor -f $node/torrc __OwningControllerProcess $$ >$node/log &
done
until grep -q 'Bootstrapped 100' service/log && grep -q 'Bootstrapped 100' 20/log; do
    if grep -F '[err]' -B 2 ./*/log >&2; then exit 1; fi
    sleep 1
done
cp service/keys/hostname onion
echo "obfs4 203.0.113.20:8443 $bridge $(grep -o 'cert=.*' 20/pt_state/obfs4_bridgeline.txt)" >bridge
echo ready
cat
