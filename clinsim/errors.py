"""What the user is told when something needs their attention."""


class ClinsimError(Exception):
    """Names a cause and its fix, and never quotes a sentence. The command line prints it and exits 2."""


class TruncationWarning(UserWarning):
    """Some texts were longer than the model's limit, and only their beginnings were scored."""


def is_full_disk(error: Exception) -> bool:
    """Goes by the words, as shutil, safetensors and PyTorch wrap the system's error in types of their own."""
    return any(words in str(error) for words in ("No space left", "quota exceeded", "File too large"))
