import pytest

from opscli.safety.credentials import is_credential


@pytest.mark.parametrize(
    "column",
    [
        "users.password_digest",
        "users.PasswordHash",
        "users.encrypted_otp_secret_iv",
        "users.user_pass",
        "users.reset_password_token",
        "users.otp_backup_codes",
        "users.remember_digest",
        "users.salt",
        "hooks.signingKey",
        "servers.private_key_pem",
        "api_keys.value",
        "access_tokens.hash",
        "sessions.session_data",
        "oauth2_provider_accesstoken.token_checksum",
        "oauth2_provider_grant.code",
        "otp_totp_totpdevice.key",
        "knox_authtoken.digest",
        "credentials_entity.data",
        "ci_variables.value",
        "integrations.encrypted_properties",
        "dbs.sqlalchemy_uri",
        "forum_users.user_actkey",
        "cards.pin:int",
        "users.api_token:uuid",
    ],
)
def test_a_credential_is_known_by_its_name(column):
    name, _, type_ = column.partition(":")
    table, own = name.split(".")
    assert is_credential(own, table, type_ or "text")


@pytest.mark.parametrize(
    "column",
    [
        "users.password_changed_at",
        "users.token_type",
        "users.has_password",
        "users.public_key",
        "users.reset_password:boolean",
        "calls.tokens:bigint",
        "feeds.next_page_token",
        "settings.value",
        "orders.idempotency_key",
        "files.content_hash",
        "orders.postal_code",
        "api_keys.name",
        "events.session_id",
        "sessions.id:uuid",
        "chat_sessions.id",
        "objects.path_tokens",
        "oauth_scopes.code",
        "images.secure_url",
        "users.secret:char(1)",
    ],
)
def test_a_column_that_only_mentions_one_is_no_credential(column):
    name, _, type_ = column.partition(":")
    table, own = name.split(".")
    assert not is_credential(own, table, type_ or "text")
