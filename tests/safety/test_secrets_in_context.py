"""Secrets as terminals, URLs, commands, tables and sentences carry them, and the text that only looks so.

Every secret is invented, and keys are assembled from parts. A secret stands between « and ».
"""

import json
import re
from html import escape
from urllib.parse import quote

import pytest

from pi_memory._safety.secrets import REDACTED, is_only_secret, mask, scan

NOISE = "Jw4nR8tKx2Vb7QmZc5Ld9HyF3sGp6TaE" * 3
HEX = "c81d4f07ab92e635" * 4
UUID = "7d1c9a52-3e8b-4f60-a1d7-5b2c8e4f9a03"
GITHUB = "ghp" + "_" + NOISE[:36]
KEY = NOISE[:28]
PASSWORD = "Vex7!mole42"


def cases(block):
    """One case a line. ⏎ is a line break within a case, and ␛ the escape character."""
    return [line.replace("⏎", "\n").replace("␛", "\x1b") for line in block.strip().split("\n")]


def full_width(text):
    return "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text)


TERMINALS = rf"""
␛[32m«{GITHUB}»␛[0m
remote:␛[1;38;5;208m«{GITHUB}»␛[m done
loading␛[2K«{GITHUB}»
found «␛[01;31m␛[Kghp_␛[m␛[K{NOISE[:36]}» in .env
\x1b[33m«{GITHUB}»\x1b[0m and \033[1m«{GITHUB}» and ^[[32m«{GITHUB}» and [32m«{GITHUB}»[0m
␛[34;1m"password"␛[0m␛[1m:␛[0m ␛[32m"«hunter2»"␛[0m
␛[1mPassword:␛[0m «swordfish»
export KEY=\⏎«{KEY}»
export DB_PASSWORD=\⏎  «{PASSWORD}»
curl -H "Authorization: Bearer \⏎«{KEY}»" localhost
docker login \⏎  -u bob \⏎  -p «{PASSWORD}» \⏎  registry.example
$env:API_KEY = `⏎  "«{KEY}»"
Password for 'https://bob@git.example': «{PASSWORD}»
Enter password (again): «{PASSWORD}»
the wrapped one: «sk-proj-{NOISE[:30]}»⏎«{NOISE[3:40]}⏎{NOISE[7:19]}»⏎Finished
Your new API key:⏎⏎    «{HEX[:32]}»⏎
Copy the token now, it is shown once.⏎```text⏎«{KEY}»⏎```
密码：⏎«qwer1234»
<key>Password</key>⏎  <string>«{PASSWORD}»</string>
"""

ENCODED = rf"""
/login?next=%2Fapi%3Faccess_token%3D«{KEY}»%26page%3D2
url=postgres%3A%2F%2Fapp%3A«hunter2»%40db%2Fapp
state=%2522token%2522%253A%2522«{GITHUB}»%2522
Authorization%3A%20Bearer%20«{HEX[:32]}»
https://app.example/callback?code=«{KEY}»&state=1
"body": "{{\\\"password\\\":\\\"«swordfish»\\\"}}"
"out": "ok\t«{GITHUB}»\nnext"
"dsn": "mysql:\/\/app:«hunter2»@db\/app"
"\u5bc6\u7801\uff1a«qwer1234»"
&quot;password&quot;: &quot;«swordfish»&quot;
DB\_PASSWORD=«swordfish» and «ghp\_{NOISE[:36]}»
the **API key** is «{HEX[:32]}»
app:«{PASSWORD}»@db.internal:5432
密码：«{full_width("Abc12345")}»，不要外传
{full_width("password:")}«hunter2»
{full_width("API_KEY=")}«{full_width(KEY)}»
pass​word: «hunter2»
"""

COMMANDS = f"""
echo «{PASSWORD}» | docker login -u bob --password-stdin
echo "«swordfish»" | helm registry login r.example -u bob --password-stdin
printf '%s' '«{HEX[:40]}»' | gh auth login --with-token
echo -n «{HEX[:32]}» | gcloud secrets create db --data-file=-
echo 'bob:«swordfish»' | sudo chpasswd
echo -n "bob:«hunter2»" | base64
docker login -u bob --password-stdin <<< "«swordfish»"
cat <<EOF | docker login -u bob --password-stdin⏎«swordfish»⏎EOF
xfreerdp /u:bob /p:«swordfish» /v:host
oc login https://api.example:6443 -u dev -p «developer»
sqlcmd -S db -U sa -P '«{PASSWORD}»'
unzip -P «swordfish» backup.zip; 7z x -p«swordfish» backup.7z
ldapsearch -x -D cn=admin -w «swordfish» -b dc=example
openssl enc -aes-256-cbc -k «swordfish» -in a
ssh-keygen -t ed25519 -N '«blue otter»' -f id
htpasswd -bc .htpasswd bob «swordfish»
htpasswd -nb bob «swordfish»
rabbitmqctl add_user bob «swordfish»
mysqladmin -u root password «swordfish»
net user bob «{PASSWORD}» /add
smbclient //files/share -U bob%«swordfish»
http -a bob:«swordfish» localhost/api
aws ssm put-parameter --name /app/db --value «swordfish» --type SecureString
mc alias set s3 http://localhost:9000 minio «swordfish»
vault login «s.{NOISE[:24]}»
gh secret set DEPLOY --body "«swordfish»"
ConvertTo-SecureString "«swordfish»" -AsPlainText -Force
keytool -genkey -keypass «changeit» -storepass «changeit»
psqlx --password «postgres»
deploy --token «abc123def4» --force
aws configure set aws_secret_access_key «{NOISE[:30]}»
ALTER ROLE app WITH PASSWORD '«Swordfish»';
smtp.login("bob@example.com", "«swordfish»")
"""

TABLES = f"""
| user | password |⏎|---|---|⏎| bob | «swordfish» |⏎| eve | `«{PASSWORD}»` |⏎| ops | see the wiki |
| Service | API key | Owner |⏎| :-- | :-- | :-- |⏎| maps | «{HEX[:32]}» | ops |
| Setting | Value |⏎|---|---|⏎| **DB password** | «swordfish» |⏎| host | db1.internal |
| `STRIPE_KEY` | prod | «{KEY}» |
| 环境 | 账号 | 密码 |⏎|---|---|---|⏎| 测试 | admin | «qwer1234» |
+----+----------+⏎| id | password |⏎+----+----------+⏎|  1 | «hunter2»  |⏎+----+----------+
│ name │ token │⏎├──────┼───────┤⏎│ ci   │ «{HEX[:20]}» │
NAME    TOKEN       AGE⏎ci      «{HEX[:20]}»   3d
user\tpassword⏎bob\t«hunter2»
User name,Password,Console link⏎bob,«{PASSWORD}»,https://console.example
| User | Pass |⏎|--|--|⏎| bob | «swordfish» |
|AppID|AppSecret|⏎|-|-|⏎|wx123|«{HEX[:32]}»|
db_password     «swordfish»
<tr><td>Password</td><td>«hunter2»</td></tr>
"""

SENTENCES = f"""
use «{KEY}» as the API key
use «{HEX[:40]}» as your access token for now
Use `«{UUID}»` for the staging API key.
enter «swordfish» as the password
«hunter22» is the wifi password
here's my token, «{KEY}», keep it safe
I rotated the key. The new one: «{KEY}»
the secret we got from the vendor yesterday, «{HEX[:32]}», works
log in as bob with «{PASSWORD}» and open the dashboard
sign in with admin / «hunter22»
if it asks for a password just type «{PASSWORD}»
username/password: admin / «swordfish»
the user and password are bob and «hunter22»
AK/SK: «{NOISE[:20].upper()}» / «{NOISE[2:34]}»
AK：«{NOISE[:20].upper()}»，SK：«{HEX[:32]}»
ak=«{HEX[:20]}» sk=«{HEX[3:35]}»
把 «{KEY}» 当作密钥
«{HEX[:32]}» 是高德的密钥
密钥我放这里了 «{KEY}» 别提交
用 admin/«Abc12345» 登录
账号和密码：bob，«qwer1234»
密码用 «qwer1234»
password: «several plain words»
wifi password: «purple monkey dishwasher», same as before
The password is «Blue Otter Lamp».
密码：«correct horse battery staple»
I set the root password to «swordfish» yesterday
here is the API key I made, «{UUID}», try it
密码是 «swordfish» 记得改
Login: bob⏎Pass: «swordfish»
PIN code: «482913»
the temporary password I sent you was «Vex7$Mole42»
password: «green pears fall slowly»
user: bob pass: «swordfish»
"""

ORDINARY = f"""
Tests pass: 1234/1240
pass: 98.5%, fail: 1.5%
first pass: 120ms, second pass: 1,240ms
--- PASS: TestLogin (0.00s)
PASS: test_login_v2
PASS: tests/auth/login2.test.ts
pass=1234 fail=0
The token is base64url-encoded
the token is HMAC-SHA256-signed and the secret is AES-256-GCM-encrypted
the API key is k8s-managed; the password is Argon2id-hashed
token: 128k/200k, max token: 1,048,576
the password is 8-64 characters
fix the refresh of the API key ([#1635](https://git.example/o/r/issues/1635))
fixed the API key check in {HEX[:40]}
the secret has the id {HEX[:32]}
the public key is {NOISE[:44]}
the token count of msg_01{NOISE[:22]} is wrong
use user_id as the key, and use OAuth2 for the token
use bcrypt for the password; use email as the password
log in with GitHub, then ssh root@10.0.0.12 and install pkg@1.2.3
the login bug is org/repo#1234
Password: ask the team lead
password: at least eight characters
the password is kept somewhere safe
Forgot password: opens new window
docker login -p is insecure, so use --password-stdin
echo $TOKEN | docker login --password-stdin
echo y | npm login
the token is base58check, or the token is v4.public
| Name | Token |⏎|-|-|⏎| accent | color.blue.500 |
grep -w password src/*.py
echo done | grep login
set the password to expire; change the password to something longer
the token is sha256(user+salt), the secret is 64-hex-chars
Login fails on Win11x64
| Suite | Pass | Fail |⏎|--|--|--|⏎| unit | 123456 | 0 |
| Field | Type |⏎|---|---|⏎| password | string |⏎| token | varchar(255) |⏎| apiKey | Required. |
| Provider | API key |⏎|---|---|⏎| Acme | `ACME_API_KEY` |
| Token | Colour |⏎|---|---|⏎| gray100 | #f5f5f5 |
| Key | Action |⏎|---|---|⏎| ctrl+shift+f12 | quit |
␛[32m✓␛[0m password reset ␛[2m(1240ms)␛[0m
100% done, 50%25 off, C:\\new\\table
密码：至少８位，令牌：２４小时有效
Juneau, AK: 99801; SK: USER#2024
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize(
    "case", [case for block in (TERMINALS, ENCODED, COMMANDS, TABLES, SENTENCES) for case in cases(block)]
)
def test_the_secret_is_masked_and_the_rest_kept(case, newline):
    case = case.replace("\n", newline)
    masked = mask(re.sub("[«»]", "", case))
    # A colour code that opens a secret is not part of it.
    assert masked == re.sub("«((?:\x1b\\[[\\d;]*[mK])*)[^»]*»", rf"\1{REDACTED}", case)
    assert mask(masked) == masked


@pytest.mark.parametrize("text", cases(ORDINARY))
def test_ordinary_text_stays_whole(text):
    assert scan(text) == (text, ())


@pytest.mark.parametrize(
    "encode",
    [json.dumps, lambda text: json.dumps(json.dumps(text)), quote, escape, full_width],
    ids=["JSON", "JSON twice", "URL", "HTML", "full-width"],
)
@pytest.mark.parametrize(
    "frame",
    ['{{"password": "{}"}}', "export API_KEY={}", "redis://:{}@cache", "密码：{}", "use {} as the token"],
)
def test_no_encoding_hides_a_secret(frame, encode):
    secret = HEX[:14]
    masked = mask(encode(frame.format(secret)))
    assert masked.count(REDACTED) == 1 and masked != REDACTED
    assert secret[2:9] not in masked and full_width(secret[2:9]) not in masked


@pytest.mark.parametrize(
    "text", [f"\x1b[32m{GITHUB}\x1b[0m", f"export KEY=\\\n{KEY}", f"AK/SK: {KEY} / {KEY}"]
)
def test_codes_and_labels_around_a_secret_are_no_meaning(text):
    assert is_only_secret(mask(text))


def test_a_long_list_of_keys_does_not_take_the_words_around_it():
    keys = " ".join(NOISE[start : start + 32] for start in range(30))
    masked = mask(f"Before. The API keys, {keys} (one key each). After.")
    assert masked.startswith(f"Before. The API keys, {REDACTED}") and masked.endswith("After.")
