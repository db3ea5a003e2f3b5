class SandboxError(Exception):
    """Something that the user can put right; the message says how."""
