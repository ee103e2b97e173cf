import base64
from dataclasses import astuple
from email.message import EmailMessage

import pytest

from tests.mail.letters import parsed


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("windows-874", "cp874", "รหัสผ่าน"),
        ("iso-8859-8-i", "iso8859_8", "סיסמה"),
        ("gb2312", "gbk", "密碼"),
        ("shift_jis", "cp932", "①登録"),
        ("ks_c_5601-1987", "cp949", "똠 비밀번호"),
        ("ISO-8859-1", "cp1252", "5 € œuf"),
        ("utf-16", "utf-16", "Größe"),
        ("no-such-charset", "utf-8", "Größe"),
    ],
)
def test_charsets_are_read_as_mail_clients_read_them(label, codec, text):
    data = base64.b64encode(text.encode(codec)).decode()
    mail = parsed(
        f'Subject: é =?{label}?B?{data}?=\r\nContent-Type: text/plain; charset="{label}"\r\n'
        f"Content-Transfer-Encoding: BASE64 \r\n\r\n{data}\r\n"
    )
    assert (mail.subject, mail.text) == (f"é {text}", text)


PAGE = """<!DOCTYPE html PUBLIC "-//W3C//DTD XHTML 1.0//EN" "http://www.w3.org/TR/xhtml1.dtd">
<html xmlns="http://www.w3.org/1999/xhtml"><head><title>Code 111111</title>
<link rel=stylesheet href="https://fonts.test/a.css">
<style>td { color: #222222; background: url(https://cdn.test/bg.png) }</style></head><body>
<div style="DISPLAY: none">Your code is 333333 &zwnj;&nbsp;<a href="https://trap.test/">x</a></div>
<table><tr><td style="font-size:0"><a href="https://acme.test/"><img src="cid:logo"></a>
<h1>Confirm your   e&shy;mail</h1><p>Gr&uuml;&szlig;e &amp; welcome,
<b>Ann</b>!<br>Your code is below.</p>
<table><tr><td>4</td><td>8</td><td>2</td><td>9</td><td>1</td><td>3</td></tr></table>
<!--[if mso]><v:roundrect href="https://outlook.test/"><![endif]-->
<a href="https://acme.test/confirm?u=1&amp;t=2" style="display:block">Confirm</a>
Or paste https://acme.test/c/9.<p><a href="mailto:help@acme.test">Help</a> <a href="#top">Top</a>
<a href="https://track.test/c"><img src="https://track.test/o.gif" width="1" height="1"></a>
<script>open("https://script.test/")</script></td></tr></table></body></html>"""
LINKS = ["https://acme.test/", "https://acme.test/confirm?u=1&t=2", "https://acme.test/c/9"]


@pytest.mark.parametrize("charset", ["utf-8", "windows-1252", "utf-16"])
@pytest.mark.parametrize("encoding", ["quoted-printable", "base64"])
def test_html_only_mail_is_readable(charset, encoding):
    message = EmailMessage()
    options = {"cte": encoding, "params": {"charset": charset}}
    message.set_content(PAGE.encode(charset), "text", "html", **options)
    mail = parsed(message.as_bytes())
    assert mail.text == (
        "Confirm your email\n\nGrüße & welcome, Ann!\nYour code is below.\n\n4\t8\t2\t9\t1\t3\n"
        "Confirm\nOr paste https://acme.test/c/9.\n\nHelp Top"
    )
    assert (mail.links, mail.codes) == (LINKS, ["482913"])


def test_both_versions_count_and_attachments_are_only_listed():
    message = EmailMessage()
    message.set_content(f"[https://track.test/o.gif]\nConfirm: {LINKS[1]}")
    message.add_alternative(PAGE, "html")
    message.get_payload(1).add_related(b"PNG", "image", "png", cid="<logo>", disposition="inline")
    message.add_attachment("Your code is 999999. https://file.test/", filename="Größe.txt")
    message.add_attachment(
        b"%PDF\xff", "application", "pdf", filename="a.pdf", disposition="inline"
    )
    message.add_attachment(parsed("Subject: Old\n\nhttps://old.test/").message)
    mail = parsed(message.as_bytes())
    assert mail.text.endswith(f"Confirm: {LINKS[1]}\n")
    assert (mail.links, mail.codes) == ([LINKS[1], LINKS[0], LINKS[2]], ["482913"])
    assert [astuple(each) for each in mail.attachments] == [
        ("Größe.txt", "text/plain", b"Your code is 999999. https://file.test/\n"),
        ("a.pdf", "application/pdf", b"%PDF\xff"),
        ("", "message/rfc822", b"Subject: Old\r\n\r\nhttps://old.test/"),
    ]


def test_nesting_has_no_limit():
    assert parsed("Content-Type: text/html\n\n" + "<div>" * 3000 + "Deep").text == "Deep"
    levels = (f"Content-Type: multipart/mixed; boundary={n}x\n\n--{n}x\n" for n in range(1100))
    mail = parsed("Subject: Deep\n" + "".join(levels))
    assert (mail.subject, mail.text, mail.attachments) == ("Deep", "", [])


@pytest.mark.parametrize("kind", ["multipart/mixed; boundary", "text/plain; charset"])
def test_a_parameter_that_cannot_be_read_raises_nothing(kind):
    name = kind.split()[1]
    mail = parsed(f"Subject: Odd\nContent-Type: {kind}*0=a; {name}*=b\n\n")
    assert (mail.subject, mail.text) == ("Odd", "")
