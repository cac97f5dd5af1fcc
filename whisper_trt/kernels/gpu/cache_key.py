"""Triton keys its cache on a kernel's text and on the `constexpr`s that it names, but not on `fields.ANYTHING`.

A kernel that reads `fields` must name `FIELDS_DIGEST`, or after an upgrade it would be loaded with the old columns.
"""

import zlib

import triton.language as tl

from whisper_trt.kernels import fields

FIELDS_DIGEST = tl.constexpr(zlib.crc32(repr([each for each in vars(fields).items() if each[0].isupper()]).encode()))
