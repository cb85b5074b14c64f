"""Masking: what goes, what stays, and that it is stable and linear. Keys are assembled from parts."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pi_memory._safety.secrets import REDACTED, is_only_secret, mask, scan

from support import ROOT

NOISE = "q7Zr2LmX9vKd4TbW8nYc3HsJ6fPg5AeU" * 4
HEX = "9f3a7c1e5b8d2046" * 4
UUID = "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c"
BEGIN, END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))

KEYS = [
    *(f"sk-{kind}{NOISE[:48]}" for kind in ("", "proj-", "ant-api03-", "or-v1-")),
    *(
        f"{prefix}_{NOISE[:36]}"
        for prefix in ("ghp", "gho", "github_pat", "npm", "hf", "gsk", "sk_live", "whsec")
    ),
    *(f"{prefix}-{NOISE[:40]}" for prefix in ("glpat", "xai", "pplx", "GOCSPX", "xoxb-1234567890")),
    *(
        prefix + NOISE[:35]
        for prefix in ("AIza", "AKID", "LTAI", "pypi-Ag", "ya29.", "123456789:AA", "abc8Q~")
    ),
    *(prefix + HEX[:32] for prefix in ("sk-", "SK")),
    *(
        prefix + NOISE[:43]
        for prefix in ("nfp_", "pscale_pw_", "anyone_", "dp.st.dev.", "pcsk_ab_", "sq0atp-")
    ),
    f"pat{NOISE[:14]}.{HEX}",
    "AKIA" + NOISE[:16].upper(),
    f"{NOISE[:13]}/{NOISE[13:30]}+{NOISE[:8]}",
    f"SG.{NOISE[:22]}.{NOISE[:43]}",
    f"{HEX[:32]}.{NOISE[:16]}",
    f"eyJ{NOISE[:17]}.eyJ{NOISE[:30]}.{NOISE[:43]}",
]

# The secret is what stands between « and ».
SECRETS = f"""
the password is «hunter2»
the password is «2024-Spring!»
密码是«qZrpbJqqKN»别外传
STRIPE_KEY=«abc123def456»
JWT_SECRET: «super-secret-value»
The staging DB password is «swordfish».
the password for the admin account is «Tr0ub4dor&3», rotate it monthly
I changed the wifi password to «c0ffee-time»
The password is "«correct horse battery staple»"
the passphrase is «correct horse battery staple»
log in as admin with password «S3cret!x» on staging
**Password:** «hunter2!»
password: «letmein»
the PIN is «4821»
数据库密码是«Abc@12345»，不要外传
测试环境密码：«qwer1234»
密码为“«芝麻开门»”
账号admin密码«P@ssw0rd»登录
密码改成了 «newPass99»。
服务器的口令是　«123456»
接口密钥是«{HEX[:32]}»请保密
线上的token是«{NOISE[:20]}»别提交
DB_PASSWORD=«postgres»
export JWT_SECRET=«my_super_secret» && make
PGPASSWORD='«p w$1»' psql
SMTP_PASS=«abc123»
SECRET_KEY_BASE=«{HEX}»
API_KEY_PROD=«{NOISE[:24]}»
MAPS_KEY=«{HEX[:32]}»
HEROKU_API_KEY=«{UUID}»
aws_secret_access_key = «/{NOISE[:39]}»
TWILIO_AUTH_TOKEN: «{HEX[:32]}»
{{"user": "a", "password": "«a\\"b c»", "port": 1}}
{{\\"apiKey\\": \\"«abcd1234efgh»\\"}}
{{"type": "service_account", "private_key_id": "«{HEX[:40]}»"}}
client_secret: '«shhhh-dont-tell»'
password: str = "«opensesame»"
<password>«hunter2»</password>
//registry.example/:_authToken=«{UUID}»
postgres://app:«password»@db.internal:5432/app
redis://:«p@ss/w0rd»@cache:6379
连接串mongodb+srv://root:«a1%40b»@cluster.example/db在这
https://«{HEX[:40]}»@git.example/repo.git
root:«s3cr@t»@tcp(127.0.0.1:3306)/app
jdbc:mysql://db/app?user=a&password=«tiger»&ssl=true
jdbc:oracle:thin:scott/«tiger»@db:1521/x
Server=db;User Id=sa;Password=«Pa55.word»;Initial Catalog=app
AccountName=a;AccountKey=«{NOISE[:86]}==»;EndpointSuffix=example
https://api.example/v1?access_token=«{NOISE[:12]}»&page=2
https://a.blob.example/c?sv=2024&sig=«{NOISE[:30]}%3D»
https://hooks.slack.com/services/«T0123/B0456/{NOISE[:24]}»
curl -H "Authorization: Bearer «abc123def456»" localhost
请求头带上Bearer «{NOISE[:20]}»即可
Authorization: Basic «dXNlcjpwYXNz»
curl -H 'x-api-key: «{HEX[:20]}»' localhost
Set-Cookie: «sid={HEX[:16]}»; Path=/; HttpOnly
curl -s -u admin:«admin» localhost
mysql -h db -uroot -p«root» app
sshpass -p '«a b»' ssh box
redis-cli -h cache -a «foobared» ping
deploy --password «opensesame» --force
deploy --api-key=«{NOISE[:12]}»
CREATE USER a IDENTIFIED BY '«tiger»';
my pw is «kittens99»
Redis password is «r3d1s_pr0d» and it's on port 6380
creds: admin / «Adm1n!2024»
login is bob:«hunter2!» on the jump box
Use password `«tiger»` for the scott user
the root password's «toor1234»
the password is: «Winter2025»
DB_PASSWORD = «s3cr3t»
db.password=«secret»
spring.datasource.password: «root»
  POSTGRES_PASSWORD: «postgres»
"Password"="«abc def»"
ENV API_TOKEN «{NOISE[:18]}»
$env:API_KEY = "«abcdef123456»"
machine git.example login me password «n3tRc-pass»
amqps://guest:«gu#est?1»@mq.example:5671/vh
ftp://me@corp.example:«pa55»@ftp.example/
MySQL的root密码是«root»
密码是«admin»，用户名也是admin
Wi-Fi 密码 «88888888»
数据库的password是«abc123»
阿里云 AccessKey Secret：«{NOISE[:30]}»
appSecret为«{HEX[:32]}»。
高德的key是«{HEX[:32]}»
管理员密码就是«Zhang@2024»哦
密码＝«abc12345»
SECRET_KEY = '«django-insecure-a$b(c)1!x»'
SECRET_KEY=«$2b$12${NOISE[:22]}»
the secret is «s3cr3tValue»
The API key for Datadog is «{HEX[:32]}».
PRIVATE-TOKEN: «{NOISE[:20]}»
Authorization: token «{HEX[:40]}»
headers={{"Authorization": "Bearer «abcdefghijklmnop»"}}
Cookie: «session=abcdefghijkl; theme=dark»
"auth": "«dXNlcjpwYXNzd29yZDEyMw==»"
openssl pkcs12 -passin pass:«export123»
password => '«perlish»'
Password=«p@ss;word1»
PASSWORD=«pässwörd1»
the password is «Abc(123)x»
password: «password123»
the password is «password»
api_key: «abcdefghijkl»
SENTRY_DSN=https://«{HEX[:32]}»@o1.ingest.example/2
the admin password is «Summer.Rain»
password is «$ecret123»
token=«abc123»
GITHUB_TOKEN: «abcdefgh»
API_KEY="«sk_test_123»"
密码是«wo_de_mima»。
the password is «monkey» so do not share it
ENCRYPTION_SALT=«{NOISE[:20]}»
the password is «spring»
password: «{{x9!Lm2}}q»
redis-server --requirepass «foobared»
密码我设成了«Hello@123»
use «Sup3rS3cret!» as the password
«Sup3rS3cret!» is the admin password for staging
用«Sup3rS3cret!»作为登录密码
the password will be «Winter2025!»
| password | «Xy7!kd92» |
SESSION_SECRET="«purple otter»"
echo '«hunter22»' | sudo -S apt update
邮箱授权码是«pkfhbyokhcupljcj»
{{"name": "API_KEY", "value": "«{NOISE[:24]}»"}}
<add key="ApiKey" value="«{NOISE[:24]}»" />
define('DB_PASSWORD', '«Xy7!kd92»');
get(url, auth=("admin", "«Xy7!kd92»"))
My GitHub PAT is «{HEX[:40]}»
""".strip().splitlines()

ORDINARY = f"""
the token is refreshed hourly
Pass `retries` or pass `override=True` to it
see [the Token Plan](#the-token-plan)
with your credentials: decision models answer
ANTHROPIC_API_KEY=sk-ant-...
the password is stored in 1Password
The password is wrong.
If the password is empty, the form says so
the password is case-sensitive
the password is bcrypt-hashed and the token is base64-encoded
the password is 12 characters or more
the password is `DB_PASSWORD` in the vault
password reset emails go through SES
the API key is in ~/.config/app/key.json
密码是加密存储的
密码是 bcrypt 加密的，密钥是 AES-256 的
密码为8位以上，令牌是JWT格式
密码：见 1Password
Bearer tokens expire
Authorization: Bearer $TOKEN
Authorization: required
key: value
password: string
password: Optional[str] = None
login(user, password=password, token=access_token)
api_key = os.environ["X"]
apiKey: process.env.OPENAI_API_KEY
password = getpass()
PASSWORD=${{VAR}} TOKEN=$(cat t) SECRET=%SECRET% API_KEY=$OPENAI_KEY
token: ${{{{ secrets.GITHUB_TOKEN }}}}
API_KEY=<your-key> OTHER_API_KEY=your-key-here
OPENAI_API_KEY=sk-...
postgres://app:${{DB_PASSWORD}}@db/app
http://localhost:3000/@vite/client and ssh://git@host:22/repo
task-runner-configuration-for-2024 and sk-learn-pipeline-experiments-v2
fixed in {HEX[:40]}, image sha256:{HEX}
the cache key is {HEX[:40]}; idempotency key: {UUID}
MAX_TOKENS=4096 TOKEN_TTL=3600 PASSWORD_MIN_LENGTH=12 USE_TOKEN=true
PWD=/home/me/app PASSWORD_FILE=/run/secrets/db
GOOGLE_APPLICATION_CREDENTIALS=./service-account.json
src/components/Auth2/LoginFormContainer1
npm_config_registry and hf_hub_download
mysql -u root -p app; mkdir -p out; docker run -u 1000:1000 -p 80:80 app
use --password-stdin, since the --password flag leaks
tests pass: 1240, bypass=cache
a PEM file starts with {BEGIN} and holds base64
fetch(url, {{ credentials: "same-origin" }})
The password is hashed with argon2id before storage
the password is rotated every 90 days
the admin password is managed by Okta
Password: see the team vault
Passwords: never log them
password: min 12 chars
the password field is type="password"
Forgot password: sends a magic link
The token is 15min long; the refresh token is 30d
the token is HttpOnly and SameSite=Lax
access token: short-lived, refresh token: 7 days
token: CancellationToken
secret: my-app-tls-v2
secretName: db-credentials-2024
The secret is prod/db/password in Secrets Manager
the key is user:1234:profile
S3 key: uploads/2024/01/IMG_20240101_123456.jpg
sort key is createdAt#orderId
pin node to 20.11.1; PIN: optional
we pin: numpy==1.26.4
token=None, secret=False, password=""
const token = await getToken();
let password = form.password.value;
password: z.string().min(8)
password = models.CharField(max_length=128)
self.api_key = api_key or DEFAULT_KEY
if password == "": raise
Cookie: SameSite=Strict
bearer authentication/authorization is handled upstream
Authorization: role-based-access-control
密码是必填项，token是可选的
密码用 SHA256+salt 存
token 是 JWT，放在 header 里
密码是在 .env 里配置的
密码为空时返回 400
密钥是 KMS 托管的
令牌：RS256签名
修改密码 /api/v1/password 接口需要登录
忘记密码v2页面已经上线
git@github.com:org/repo.git and npm i @scope/pkg@1.2.3
image: registry.example:5000/app@sha256:{HEX}
integrity sha512-{NOISE[:45]}+{NOISE[:40]}==
ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{NOISE[:43]} me@host
The password bug #1234 is fixed, password PROJ-1234 too
reset password (v2) flow; password validation/regex
run pwd: /srv/app
token_count: 123456789, max_token=100000
AWS_KMS_KEY=alias/app-2024 SSH_KEY=~/.ssh/id_ed25519 CACHE_KEY=v1-deps
getUserByIdV2AndOrgIdV3FromDBCacheLayerX
the password is optional, the password is unchanged, the password is missing
first pass: O(n^2), second pass=2
the secret is out; the key is consistency
the password is managed elsewhere. The password is different for each env.
SECRET_NAME=prod-db-2024 TOKEN_URL=https://a.example/oauth2/token
tokenizer: cl100k_base, eos_token="<|endoftext|>", token: utf8mb4
密码是 postgres 用户的那个
the password is generated per-tenant; 密码是 Vault 里的
secret: ${{ secrets.X }} and password: !vault and password: *db_pass
the API token is read-only since 2024-03-01
mysql --protocol=tcp -P3306; mysqldump app | gzip -p
the design token is --color-primary-500; design token: color.primary.500
[Default Credentials (ADC)](https://docs.example/a1) and credential = identity.fromX509(cert)
PIN is GPIO17 for the relay
The admin password is Alice's responsibility
Argon2id is the password hash, and PBKDF2-SHA256 was
use $DB_PASS2 as the password
os.getenv("DB_PASSWORD", "") and required = ["API_KEY", "DB_URL"]
| password | string | required |
the price is price_1{NOISE[:23]}, the test is test_ReturnsNotFoundWhenUser2HasNoOrdersInV3Api
""".strip().splitlines()


@pytest.mark.parametrize("number", range(len(KEYS)))
@pytest.mark.parametrize("frame", ["{}", "use {}.", "线上用的是{}别提交", '("{}")', "a\n{}\r\nb"])
def test_a_provider_key_is_masked_wherever_it_stands(number, frame):
    masked = scan(frame.format(KEYS[number]))
    assert masked.text == frame.format(REDACTED)
    assert len(masked.kinds) == 1


@pytest.mark.parametrize("line", SECRETS)
def test_a_labelled_secret_is_masked_and_the_rest_kept(line):
    before, secret, after = line.replace("»", "«").split("«")
    assert mask(before + secret + after) == before + REDACTED + after


@pytest.mark.parametrize("line", ORDINARY)
def test_ordinary_text_stays_whole(line):
    assert scan(line) == (line, ())


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n", " ", "\n  > "])
@pytest.mark.parametrize("part", [slice(None), slice(3), slice(1, None)], ids=["whole", "no end", "no start"])
def test_a_private_key_is_masked_even_when_cut_off(newline, part):
    block = newline.join([BEGIN, NOISE[:64], NOISE[1:65], NOISE[:6] + "==", END][part])
    assert scan(f"私钥如下{block}\nkeep it safe") == (f"私钥如下{REDACTED}\nkeep it safe", ("private key",))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "frame",
    ["password:\n  {}", "secret: |\n  {}\nport: 1", "密码：\n{}", '- name: DB_PASSWORD\n  value: "{}"'],
)
def test_a_secret_on_the_line_below_its_label_is_masked(frame, newline):
    frame = frame.replace("\n", newline)
    assert mask(frame.format(NOISE[:14])) == frame.format(REDACTED)
    for ordinary in ("required", "secretKeyRef:", "$DB_PASS2", "src/Auth2/Form.tsx"):
        assert mask(frame.format(ordinary)) == frame.format(ordinary)


def test_each_match_is_named():
    assert scan(f"password=hunter2 and OPENAI_API_KEY={KEYS[0]}").kinds == ("password", "API key")


@pytest.mark.parametrize(
    "frame",
    [
        "{}",
        "export API_KEY='{}'",
        "Authorization: Bearer {}",
        "password: {}",
        "密码是{}。",
        '{{"token": "{}"}}',
    ],
)
def test_a_secret_with_its_label_alone_has_no_meaning(frame):
    assert is_only_secret(mask(frame.format(KEYS[0])))


@pytest.mark.parametrize(
    "text", ["the staging DB password is {}", "测试库密码是{}", "redis://:{}@cache", "password", "?"]
)
def test_other_words_are_meaning(text):
    assert not is_only_secret(text.format(REDACTED))


def test_no_text_of_the_sample_data_changes():
    paths = [*ROOT.glob("bench/data/*.json"), *(ROOT / "tests/data/legacy").rglob("*.*")]
    assert len(paths) > 8
    for path in paths:
        texts = [path.read_text(encoding="utf-8")]
        if path.suffix == ".json":
            json.loads(texts[0], object_hook=lambda row, texts=texts: texts.extend(map(str, row.values())))
        assert [text for text in texts if mask(text) != text] == []


PIECES = [
    *KEYS,
    *"\"'`=:@/;&[]-. \n是",
    "password",
    " is ",
    "TOKEN",
    "密码",
    "Bearer ",
    "a://",
    "x1",
    *("\x1b[1m", "\\\n", "%3D", "\\n", "：", " | ", "**"),
    REDACTED,
    BEGIN,
    END,
]


@pytest.mark.slow
@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES + SECRETS) | st.text(max_size=3), max_size=12).map("".join))
def test_masking_twice_is_masking_once(text):
    assert scan(mask(text)) == (mask(text), ())
    assert mask(f"Start.\n\n{text}").startswith("Start.")


@pytest.mark.slow
@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "run",
    [
        *("a", "A1/", " ", "eyJ", "sk-", "pwd=$", 'token:"<', "a://b:", "密码是", BEGIN + "\nVersion: "),
        *("`", '"', ":", "\x1b[0m", "\\", "%41", "|", "\npassword|a\n---"),
    ],
)
def test_a_long_run_does_not_hang_or_hide_what_follows(run):
    cues = "PRIVATE KEY hook @ bearer -a identified "
    assert mask(f"{cues}{run * (100_000 // len(run))}\n. {KEYS[0]}").endswith(REDACTED)
