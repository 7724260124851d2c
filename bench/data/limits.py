"""Limits well above real use, checked before any image is decoded."""

from bench.errors import InputError

GIB = 2**30
MAX_BYTES = 32 * GIB
MAX_CLASSES = 10_000


def check_size(decoded_bytes: int, where: object) -> None:
    if decoded_bytes > MAX_BYTES:
        raise InputError(
            f"{where} would take {decoded_bytes / GIB:,.1f} GiB once decoded, and the limit is "
            f"{MAX_BYTES // GIB} GiB. Use fewer or smaller images."
        )


def check_classes(classes: int, where: object) -> None:
    if classes < 2:
        raise InputError(f"{where}: the training images are all of one class; two are needed.")
    if classes > MAX_CLASSES:
        raise InputError(f"{where} has {classes:,} classes, and the limit is {MAX_CLASSES:,}.")
