"""Saves an image in many ways with Pillow: saved.py IMAGE FOLDER.

Beside each NAME is NAME.rgb, with the bytes that Pillow reads from it: upright, and on white.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

source, folder = Image.open(sys.argv[1]).convert("RGB"), Path(sys.argv[2])


def save(name: str, image: Image.Image, **options: Any) -> None:
    image.save(folder / name, **options)
    read = ImageOps.exif_transpose(Image.open(folder / name))
    if read.mode == "I;16":  # which Pillow would clip, and not scale
        read = Image.fromarray((np.asarray(read) // 257).astype(np.uint8))
    flat = Image.alpha_composite(Image.new("RGBA", read.size, "white"), read.convert("RGBA"))
    (folder / (name + ".rgb")).write_bytes(flat.convert("RGB").tobytes())


save("plain.png", source)
save("plain.webp", source, lossless=True)
save("plain-opaque.png", source.convert("RGBA"))
save("lossy.webp", source, quality=95)
save("lossy-420.jpg", source, quality=95)
save("lossy-422.jpg", source, quality=95, subsampling=1)
save("lossy-444.jpg", source, quality=95, subsampling=0)
save("lossy-progressive.jpg", source, quality=95, progressive=True)
save("lossy-cmyk.jpg", source.convert("CMYK"), quality=95)

grey, few = source.convert("L"), source.quantize(256)
save("grey.png", grey)
save("grey-16.png", Image.fromarray(np.asarray(grey).astype(np.uint16) * 257))
save("grey.gif", grey)
save("lossy-grey.jpg", grey, quality=95)
save("palette.png", few)
save("palette.gif", few)
save("palette-animated.gif", few, save_all=True, append_images=[few.rotate(90)])
save("transparent.gif", few, transparency=0)
save("transparent-palette.png", few, transparency=0)

faded = source.copy()
faded.putalpha(Image.linear_gradient("L").resize(source.size))
save("transparent.png", faded)
save("transparent-grey.png", faded.convert("LA"))
save("transparent.webp", faded, lossless=True)
save("lossy-transparent.webp", faded, quality=95)

# Each is stored so that its tag turns it upright.
T = Image.Transpose
turns = T.FLIP_LEFT_RIGHT, T.ROTATE_180, T.FLIP_TOP_BOTTOM, T.TRANSPOSE, T.ROTATE_90, T.TRANSVERSE, T.ROTATE_270
for orientation, turn in enumerate(turns, 2):
    exif = Image.Exif()
    exif.endian, exif[0x010F], exif[0x0112] = "<>"[orientation % 2], "maker", orientation
    save(f"plain-turned-{orientation}.png", source.transpose(turn), exif=exif)
    save(f"plain-turned-{orientation}.webp", source.transpose(turn), exif=exif, lossless=True)
    save(f"lossy-turned-{orientation}.jpg", source.transpose(turn), exif=exif, quality=95)
