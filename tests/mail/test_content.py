import base64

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
