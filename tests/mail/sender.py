"""A user's sending command: sender.py PORT TEXT. {label} in the text becomes the lease's label."""

import os
import smtplib
import sys

if __name__ == "__main__":
    port, text = sys.argv[1:]
    address = os.environ["PUBLISHRACE_MAIL_ADDRESS"]
    subject = text.format(label=os.environ["PUBLISHRACE_MAIL_LABEL"])
    with smtplib.SMTP("127.0.0.1", int(port), "localhost") as smtp:
        smtp.sendmail("app@example.test", address, f"To: {address}\r\nSubject: {subject}\r\n\r\n")
