"""The expected codes are model-labelled."""

import pytest

from tests.mail.letters import letter, parsed

FOOTER = (
    "\n\nQuestions? Call +1 (415) 555-0132 or 0800 123 456. Order #771204, $1299.00.\n"
    "© 2027 Acme Inc., 1600 Market Street, Suite 4100, San Francisco, CA 94103\n"
)
BODIES = [
    ("Your verification code is 482913.", "482913"),
    ("Your verification code is: 048213", "048213"),
    ("Your code is 482 913 and lasts 3600 seconds.", "482913"),
    ("Your code: 482-913", "482-913"),
    ("Your PIN is 2027.", "2027"),
    ("Security code: 4829\nRequest ID: 99182731\nDate: 2027-01-04 10:15", "4829"),
    ("482913 is your Acme login code. It expires at 10:15 on January 4, 2027.", "482913"),
    ("Use 482913 as your one-time password.", "482913"),
    ("Enter 482913 to verify your address.", "482913"),
    ("Use code 482913 to sign in.", "482913"),
    ("Use this code to finish signing in to Acme: 7KQ2MX", "7KQ2MX"),
    ("Your 6-digit code for order 55512 is 482913", "482913"),
    ("Your verification code for\nthe Acme console is\n482913. Keep it safe.", "482913"),
    ("Follow this link: https://a.test/v?token=991827\n\nOr enter the code: 482913", "482913"),
    ("Your sign-in code is listed below. Enter it in your browser.\n\nBCDF-GHJK", "BCDF-GHJK"),
    ("Your reset code is listed below. Enter it there.\n\n123-456-789", "123-456-789"),
    ("Your code is below. We will get you signed in.\n\n    XKCDQZ\n\nTHANKS", "XKCDQZ"),
    ("Your login code:\n\nABODEK", "ABODEK"),
    ("Your code is QXT-PLM. NEVER share it.", "QXT-PLM"),
    ("Your code is K7M 2QX.", "K7M2QX"),
    ("Copy and paste this temporary login code:\n\nbold-lamp-tree-mint", "bold-lamp-tree-mint"),
    ("Your code is **a7x9k2**", "a7x9k2"),
    ("Your token: `9f8e7d6c5b4a39281706f5e4d3c2b1a0`", "9f8e7d6c5b4a39281706f5e4d3c2b1a0"),
    (
        "Here is your sudo authentication code:\n\n48291377\n\nIt is valid for 15 minutes.",
        "48291377",
    ),
    ("Device: Chrome 120 on Windows\nVerification code: 482913\nIP: 192.0.2.14", "482913"),
    ("Verify your address by typing this in:\n\n482913", "482913"),
    ("Your code:\n\n4 8 2 9 1 3", "482913"),
    ("Your code is 482913. Again, the code is 482913.", "482913"),
    ("Your backup codes:\n\n1111-2222\n3333-4444", "1111-2222 3333-4444"),
    ("Order number\n771204\n\nPickup code\n4829\n\nTotal\n1299", "4829"),
    ("Your code is 482913. Zip code: 94103. Promo code: SAVE20.", "482913"),
    ("Your OTP (482913) is valid till 2027.", "482913"),
    ("Ihr Bestätigungscode lautet 482913.", "482913"),
    ("Votre code de vérification est\u00a0: 482\u202f913", "482913"),
    ("Tu código de verificación es 482913", "482913"),
    ("Ihr Anmeldecode steht unten. Bitte geben Sie ihn ein.\n\nSNZC-SCSJ", "SNZC-SCSJ"),
    ("Ваш код подтверждения: 482913", "482913"),
    ("Doğrulama kodunuz: 482913", "482913"),
    ("您的验证码是482913\uff0c10分钟内有效。", "482913"),
    ("認証コード\uff1a\uff14\uff18\uff12\uff19\uff11\uff13", "482913"),
    ("인증번호는 [482913]입니다.", "482913"),
    ("Su código de verificación 482913 caduca pronto.", "482913"),
    ("Twój kod weryfikacyjny to 482913", "482913"),
    ("Your OTP for Rs. 5000 at Acme Inc. is 482913.", "482913"),
    ("Your code, valid until 10:15, is 482913, and the room number is 4021.", "482913"),
    ("Your code is 482913\nGet 20% off today\n\nSpringfield\n62704\n\nEC1A 1BB", "482913"),
    ("The code was requested from: iPhone15\n\nCode: 482913", "482913"),
    ("Use the code below to sign in to Area 5151.\n\n482913", "482913"),
    ("Enter this on your device:\n\nWDJB-MJHT\n\nThe code lasts 15 minutes.", "WDJB-MJHT"),
    ("Verification code for your Acme ID: 482913", "482913"),
    ("Your code is below. Type it in.\n\nABODEK\n\nACME", "ABODEK"),
    ("Sign in to see your receipt.\n\nReceipt\n20270042\n\nAmount paid\n1299", ""),
    ("Your code\n\nA\n7\nK\n2\nM\n9\n\nA code lasts an hour.", "A7K2M9"),
    ("Your code is 482913.\n\nMember since\n\n201905", "482913"),
    ("Please verify with 482913 within ten minutes.", "482913"),
    ("Order confirmation\n\n482913\n\nUse code SAVE10 on your next order.", ""),
    ("Your order 482913 has shipped. Tracking code: 1Z999AA10123456784", ""),
    ("Your invoice\n\n482913\n\nis attached.", ""),
    ("Use code WINTER25 for 25% off.", ""),
    ("The job failed with error code 50012 and exit code: 1337.", ""),
    ("New sign-in on 4 January 2027 from Berlin, 10115.\n\nAccount number:\n48291377", ""),
    ("The code is valid until 2028. This code is case-sensitive. The code is EXPIRED.", ""),
    ("We reviewed your code in pull request #4821, commit 9f8e7d6.", ""),
    ("Reset your password:\n\nhttp://a.test/reset/MQ/cx1-482913/\n\nYour username: ann1990", ""),
    ("Your booking confirmation code is HM4X2Z.", ""),
]


@pytest.mark.parametrize(("body", "codes"), BODIES)
@pytest.mark.parametrize("footer", ["", FOOTER], ids=["bare", "footer"])
def test_codes_in_text_and_in_html(body, codes, footer):
    text = f"Hello,\n\n{body}{footer}"
    assert parsed(letter(None, "News", text)).codes == codes.split()
    html = "<p style='color:#482914'>" + text.replace("\n\n", "<p>").replace("\n", "<br>")
    assert parsed(f"Content-Type: text/html\n\n{html}").codes == codes.split()


@pytest.mark.parametrize(
    ("subject", "body", "codes"),
    [
        ("482913 is your code", "Welcome.", ["482913"]),
        ("Acme confirmation code: QXT-PLM", "Enter it now.\n\nQXT-PLM", ["QXT-PLM"]),
        ("Your login code", "7KQ2MX", ["7KQ2MX"]),
        ("Your code prl0123456789abcdef", "Your code:\n\nprl0123456789abcdef", []),
        ("Report 2027", "482913", []),
    ],
)
def test_the_subject_counts(subject, body, codes):
    assert parsed(letter(None, subject, body)).codes == codes
