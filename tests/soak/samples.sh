#!/bin/sh
# Makes a sample of each type in the folder "samples", with the desktop guest's own programs. Each shows the word "Harbour".
set -eu
mkdir samples parts
cd parts

# convert FILE FORMAT...
convert() {
    source=$1
    shift
    for format; do
        libreoffice --headless --convert-to "$format" --outdir ../samples "$source"
    done
}
# flat KIND BODY: prints a flat OpenDocument file.
flat() {
    printf '<?xml version="1.0"?>\n<office:document'
    for space in office text table style drawing:draw svg-compatible:svg xsl-fo-compatible:fo; do
        printf ' xmlns:%s="urn:oasis:names:tc:opendocument:xmlns:%s:1.0"' "${space#*:}" "${space%:*}"
    done
    printf ' office:version="1.2" office:mimetype="application/vnd.oasis.opendocument.%s">' "$1"
    printf '<office:automatic-styles><style:style style:name="large" style:family="paragraph">'
    printf '<style:text-properties fo:font-size="48pt"/></style:style></office:automatic-styles>'
    printf '<office:body>%s</office:body></office:document>' "$2"
}
scripts='港口 ميناء נמל ท่าเรือ बंदरगाह துறைமுகம்'
flat text "<office:text><text:h>Harbour</text:h><text:p>Harbour dues</text:p><text:p>$scripts</text:p></office:text>" >a.fodt
convert a.fodt doc docx odt rtf pdf epub html
slide='<draw:page><draw:frame svg:x="3cm" svg:y="3cm" svg:width="12cm" svg:height="3cm"><draw:text-box><text:p text:style-name="large">Harbour</text:p></draw:text-box></draw:frame></draw:page>'
flat presentation "<office:presentation>$slide</office:presentation>" >a.fodp
convert a.fodp ppt pptx odp
flat graphics "<office:drawing>$slide</office:drawing>" >a.fodg
convert a.fodg odg
# It is four times as wide as a page.
{ echo "Harbour,$(seq -s , 1001 1038),Lighthouse" && echo "Harbour,$(seq -s , 2001 2039)"; } >a.csv
convert a.csv xls xlsx ods
tr , ';' <a.csv | sed 's/$/\r/' >../samples/a.csv

cd ../samples
printf '<svg xmlns="http://www.w3.org/2000/svg" width="600" height="400"><rect width="600" height="400" fill="white"/>
    <text x="60" y="200" font-size="48" font-family="sans-serif">Harbour</text></svg>' >a.svg
gdk-pixbuf-thumbnailer --size 600 a.svg a.png
for format in jpg gif bmp webp; do
    ffmpeg -nostdin -v error -i a.png a.$format
done
heif-enc -o a.heic a.png
heif-enc --avif -o a.avif a.png
ffmpeg -nostdin -v error -i a.png -pix_fmt rgb24 ../parts/page.tiff
img2dcm a.jpg a.dcm
echo 'Harbour: Гавань закрыта до понедельника, и корабли ждут на рейде.' | iconv -t WINDOWS-1251 >a.txt

{
    printf '%s\n' 'From: Port Office <office@example.org>' 'To: you@example.org' 'Date: Mon, 1 Jun 2026 10:00:00 +0000' \
        'Subject: =?UTF-8?Q?Geb=C3=BChren?=' 'MIME-Version: 1.0' 'Content-Type: multipart/mixed; boundary=cut' '' \
        --cut 'Content-Type: text/plain; charset=UTF-8' '' "Harbour dues $scripts" \
        --cut 'Content-Type: application/pdf' 'Content-Disposition: attachment; filename="dues.pdf"' 'Content-Transfer-Encoding: base64' ''
    base64 a.pdf
    echo --cut--
} >../parts/mail
sed 's/$/\r/' ../parts/mail >a.eml
for _ in 1 2; do
    echo 'From office@example.org Mon Jun  1 10:00:00 2026' && cat ../parts/mail && echo
done >a.mbox

for format in m4a opus ogg wav aac mp3 flac; do
    ffmpeg -nostdin -v error -f lavfi -i sine=r=48000:d=2 a.$format
done
# Debian has no encoder for it: the magic number, and frames of silence at 4.75 kbit/s.
{ echo '#!AMR' && for _ in $(seq 100); do printf '\004' && head -c 12 /dev/zero; done; } >a.amr
for format in avi mp4 webm; do
    ffmpeg -nostdin -v error -loop 1 -r 2 -i a.png -t 1 -pix_fmt yuv420p a.$format
done

cd ../parts
echo dues >Harbour.txt
zip -P secret ../samples/a.zip Harbour.txt
7z a ../samples/a.7z Harbour.txt
tar -cf ../samples/a.tar Harbour.txt
tar -czf ../samples/a.tgz Harbour.txt
# Nor for RAR. These are its marker, its main header, and one stored file. A header begins with the low half of its CRC.
crc() {
    gzip | tail -c 8 | head -c "$1"
}
printf '\163\0\0\15\0\0\0\0\0\0\0' >main
{
    printf '\164\0\200\53\0\5\0\0\0\5\0\0\0\3' && crc 4 <Harbour.txt && printf '\0\0\41\134\24\60\13\0\244\201\0\0Harbour.txt'
} >entry
{ printf 'Rar!\32\7\0' && crc 2 <main && cat main && crc 2 <entry && cat entry Harbour.txt; } >../samples/a.rar

# The streams of an Outlook message, which the test packs: its properties, its class, its subject and its body.
mkdir outlook
head -c 32 /dev/zero >outlook/__properties_version1.0
for property in 001A:IPM.Note 0037:Dues '1000:Harbour dues' '0C1A:Port Office'; do
    printf %s "${property#*:}" | iconv -t UTF-16LE >"outlook/__substg1.0_${property%%:*}001F"
done
