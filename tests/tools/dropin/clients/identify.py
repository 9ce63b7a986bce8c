"""A program written for onnxruntime: Magika, whose wheel holds its model, names the types of two texts."""

import json

import onnxruntime
from magika import Magika

TEXTS = {
    "json": json.dumps([{"city": f"town {number}", "people": 1000 * number} for number in range(30)], indent=2),
    "c": "#include <stdio.h>\n\n"
    + "".join(f'int show{number}(int x) {{\n    return printf("%d\\n", x);\n}}\n\n' for number in range(8)),
}

assert "cpu-numpy" in onnxruntime.get_available_providers()
magika = Magika()
found = [str(magika.identify_bytes(text.encode()).output.label) for text in TEXTS.values()]
assert found == list(TEXTS), found
print("Magika identified", *found)
