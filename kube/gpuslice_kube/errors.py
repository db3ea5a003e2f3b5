"""The error of every step of logging in."""


class CredentialsError(Exception):
    pass
