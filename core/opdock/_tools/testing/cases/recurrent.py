"""Cases of the recurrent layers."""

import numpy as np

from opdock._tools.testing.cases.draw import Attributes, Case, Draw, builds, case


@builds("GRU LSTM RNN")
def _(draw: Draw) -> Case:
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[draw.schema.op_type]
    batch, steps, features, size = (
        draw.pick(1, 3, 14) if draw.ragged else draw.count(),
        draw.count(5),
        draw.width(),
        draw.width(4),
    )
    direction, layout = draw.pick("forward", "reverse", "bidirectional"), draw.option("layout", 0, 0, 0, 1)
    sides, states = 1 + (direction == "bidirectional"), len(draw.schema.outputs) - 1
    order = -1 if layout else 1
    names = [
        draw.pick("Tanh", "Sigmoid", "Softsign", "HardSigmoid", "ScaledTanh", "Relu") for _ in range(functions * sides)
    ]
    scaled = sum(name in ("HardSigmoid", "ScaledTanh") for name in names)
    activations: Attributes = {
        "activations": names,
        "activation_alpha": [0.25] * scaled or None,
        "activation_beta": [0.5] * scaled or None,
    }
    return case(
        draw.tensor([*[steps, batch][::order], features]),
        *(
            draw.tensor([sides, gates * size, depth], spread=0.3)
            if draw.ragged
            else draw.uniform([sides, gates * size, depth], -1, 1)
            for depth in (features, size)
        ),
        draw.maybe(draw.tensor([sides, 2 * gates * size])),
        draw.maybe(draw.rng.integers(0, steps + 1, batch).astype(np.int32)),
        *(draw.maybe(draw.tensor([*[sides, batch][::order], size])) for _ in range(states)),
        *([draw.rare(None, draw.tensor([sides, 3 * size]))] if gates == 4 else []),
        outputs=1 + states,
        hidden_size=size,
        direction=direction,
        layout=layout,
        clip=draw.rare(None, None, 0.75),
        linear_before_reset=draw.flag("linear_before_reset"),
        input_forget=draw.rare(0, 1) if gates == 4 else None,
        output_sequence=draw.option("output_sequence", 1),
        **draw.rare({}, activations),
    )
