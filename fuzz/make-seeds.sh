#!/bin/sh
# make-seeds.sh FOLDER
# Makes a sound input of each format, from which the fuzzer starts.
set -eu
work=$(mktemp -d)
mkdir "$work/image" "$work/boot" "$work/kernel" "$work/checkpoint" "$work/token" "$work/secrets"
cp "$(dirname "$0")"/../tests/checkpoints/stored/*.checkpoint "$work/checkpoint/"
cd "$work"

seq 1500 >text
for options in compat=0.10 compression_type=zlib compression_type=zstd; do
    qemu-img convert -c -f raw -O qcow2 -o "cluster_size=512,$options" text "image/$options"
done
for format in "vdi" "vpc -o subformat=fixed,force_size=on" "vmdk" "vmdk -o subformat=streamOptimized"; do
    # shellcheck disable=SC2086 # The options are separate words.
    qemu-img convert -f raw -O $format text "image/$format"
done
qemu-img create -qf qcow2 -o cluster_size=512 -u -b base -F qcow2 image/overlay 100K
qemu-img create -qf qcow2 -o cluster_size=16K,extended_l2=on -u -b base -F raw image/subclusters 100K
qemu-io -c 'write -q 512 1K' -c 'write -qz 32K 16K' "json:{\"backing\":null,\"file.filename\":\"image/subclusters\",\"file.driver\":\"file\",\"driver\":\"qcow2\"}"
for packer in xz gzip zstd; do $packer <text >"image/$packer"; done
zip -q image/archive text

mkfs.vfat -C -s 1 -r 16 boot/fat 40 >/dev/null
mmd -i boot/fat ::EFI ::EFI/debian
mcopy -i boot/fat text ::EFI/debian/grubx64.efi
for label in dos gpt; do
    truncate -s 80K "boot/$label"
    printf 'label: %s\nfirst-lba: 34\n34,80,U\n' $label | sfdisk -q "boot/$label"
    dd if=boot/fat of="boot/$label" seek=34 conv=notrunc status=none
done
xorriso -as mkisofs -quiet -no-pad -b text -no-emul-boot -o boot/iso text

echo '_start: hlt' | as -o start.o
ld -n -e 0x100000 -Ttext 0x100000 start.o -o kernel/elf
{ head -c 514 /dev/zero; printf 'HdrS\17\2\0\0\0\0\0\0\0\0\0\1'; head -c 3000 /dev/zero; } >kernel/bzImage

# Only an input of the right length gets past these two schemes' checks.
{ printf '\1\0\1\2\2\40\40'; head -c 32 text; } >token/pss
{ printf '\1\0\4\2\2\0\200\2'; head -c 256 text; } >token/oaep

cd secrets
openssl genrsa -traditional -out rsa 2048
openssl ecparam -genkey -name prime256v1 -out ec
openssl ec -in ec -aes128 -passout pass:words -out locked-ec
openssl pkcs8 -topk8 -in ec -iter 1 -passout pass:words -out locked-pkcs8
ssh-keygen -q -t ed25519 -N '' -C '' -f ssh
key=$(openssl rand -base64 32)
printf '%s\n' '[Interface]' "PrivateKey = $key" 'Address = 10.0.0.2/32, fc00::2' 'DNS = 10.0.0.1' 'MTU = 1400' \
    '[Peer]' "PublicKey = $key" 'AllowedIPs = 0.0.0.0/0' 'Endpoint = [2001:db8::1]:51820' >wireguard

rm ../text ../start.o
mkdir -p "$(dirname "$1")"
mv "$work" "$1"
