"""Dovecot and Mailpit, started on loopback for as long as a `with` block lasts."""

import grp
import os
import pwd
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import trustme
from imapclient import IMAPClient

from pytest_publishrace.mail import Imap

HOST = "127.0.0.1"
PASSWORD = "correct-hörse battery"
TOKEN = "token-of-the-tests"
JUNK = "Posta indesiderata"

DOVECOT_CONF = """
base_dir = {home}/run
state_dir = {home}/state
log_path = {home}/log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{home}/server.pem
ssl_key = <{home}/server.pem
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
mail_location = {storage}:{home}/mail/%u
mail_fsync = never
mail_max_userip_connections = 100
first_valid_uid = 1
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
passdb {{
  driver = static
  args = password={token}
  mechanisms = xoauth2
}}
passdb {{
  driver = passwd-file
  args = username_format=anyone {home}/passwords
  mechanisms = plain
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={home}/mail/%u allow_all_users=yes
}}
namespace inbox {{
  inbox = yes
  mailbox "{junk}" {{
    special_use = \\Junk
  }}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  service_count = 0
  inet_listener imap {{
    port = {plain_port}
  }}
  inet_listener imaps {{
    port = {port}
  }}
}}
"""


class Missing(Exception):
    pass


def find(name, advice):
    tools = Path(__file__).parents[2].glob(".tools/*/bin")
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, tools)])
    if found := shutil.which(name, path=path):
        return found
    raise Missing(f"{name} is not installed: {advice}")


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def running(command, ports):
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 60
            while not all(map(listens, ports)):
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise RuntimeError(f"{command[0]} did not start: {output.read().decode()}")
                time.sleep(0.02)
            yield
        finally:
            process.terminate()
            process.wait(60)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Dovecot:
    """Any user name logs in, and has a mailbox of its own."""

    def __init__(self, program, home, port, plain_port):
        self.home, self.port, self.plain_port = home, port, plain_port
        self.ca_file = home / "ca.pem"
        self.options = ["--imap", f"imaps://{HOST}:{port}", "--ca-file", str(self.ca_file)]
        self._doveadm = find("doveadm", f"it comes with {program}")

    def source(self, user, **changes):
        settings = {"password": PASSWORD, "port": self.port, "ca_file": self.ca_file}
        return Imap(HOST, user, **settings | changes)

    def client(self, user):
        context = ssl.create_default_context(cafile=self.ca_file)
        client = IMAPClient(HOST, self.port, ssl_context=context, timeout=60)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.plain_login(user, PASSWORD)
        return client

    def put(self, user, *messages, folder="INBOX", at=None):
        with self.client(user) as client:
            if not client.folder_exists(folder):
                client.create_folder(folder)
            for raw in messages:
                client.append(folder, raw, msg_time=at)

    def admin(self, *words):
        command = [self._doveadm, "-c", self.home / "dovecot.conf", *words]
        subprocess.run(command, check=True, capture_output=True, timeout=60)


@contextmanager
def dovecot(storage="mdbox", settings=""):
    program = find("dovecot", "apt-get install dovecot-imapd")
    version = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    if not version.startswith("2.3"):
        raise Missing(f"the tests configure Dovecot 2.3, and this is {version.strip()}")
    # Dovecot refuses to read mail as root.
    owner = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(prefix="dovecot-", ignore_cleanup_errors=True) as name:
        home, (port, plain_port) = Path(name), free_ports(2)
        home.chmod(0o755)
        (home / "mail").mkdir()
        os.chown(home / "mail", owner.pw_uid, owner.pw_gid)
        (home / "passwords").write_text(f"anyone:{{PLAIN}}{PASSWORD}\n", "utf-8")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(home / "ca.pem")
        certificate = authority.issue_cert(HOST).private_key_and_cert_chain_pem
        certificate.write_to_path(home / "server.pem")
        conf = DOVECOT_CONF.format(
            home=home,
            storage=storage,
            user=owner.pw_name,
            group=grp.getgrgid(owner.pw_gid).gr_name,
            token=TOKEN,
            junk=JUNK,
            port=port,
            plain_port=plain_port,
        )
        (home / "dovecot.conf").write_text(conf + settings)
        with running([program, "-F", "-c", home / "dovecot.conf"], [port]):
            yield Dovecot(program, home, port, plain_port)


@contextmanager
def mailpit(*options):
    program = find("mailpit", "micromamba create -p .tools/mailpit -c conda-forge mailpit")
    web, smtp = free_ports(2)
    listen = ["--listen", f"{HOST}:{web}", "--smtp", f"{HOST}:{smtp}"]
    offline = ["--disable-version-check", "--smtp-disable-rdns"]
    with running([program, *listen, *offline, *options], [web, smtp]):
        yield SimpleNamespace(url=f"http://{HOST}:{web}", host=HOST, port=smtp)
