"""The names that `opscli login` and the server's OAuth routes share."""

CLIENT_ID = "opscli"
DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
DEVICE_PATH = "/device/code"
SIGN_IN_SECONDS = 600
