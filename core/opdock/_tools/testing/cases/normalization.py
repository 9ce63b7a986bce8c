"""Cases of the normalisations."""

from opdock._tools.testing.cases.draw import Case, Draw, builds, case
from opdock._tools.testing.cases.windows import image


@builds("BatchNormalization")
def _(draw: Draw) -> Case:
    shape = image(draw)[: draw.pick(2, 5, 5)]
    spatial = draw.rare(1, 0) if draw.version == 7 else None
    training = draw.rare(0, 1) if draw.version >= 14 else None
    parameters = [draw.tensor(shape[1:] if spatial == 0 else shape[1:2], positive=index == 3) for index in range(4)]
    return case(
        draw.tensor(shape),
        *parameters,
        outputs=3 if training else 1,
        epsilon=draw.maybe(0.25),
        spatial=spatial,
        training_mode=training,
        is_test=draw.option("is_test", 1),
    )


@builds("GroupNormalization InstanceNormalization")
def _(draw: Draw) -> Case:
    shape, groups = image(draw, low=2), draw.option("num_groups", 1, 2, 3)
    shape[1] *= groups or 1
    parameters = [groups] if groups and draw.version < 21 else shape[1:2]
    return case(*map(draw.tensor, (shape, parameters, parameters)), epsilon=draw.maybe(0.25), num_groups=groups)


@builds("LayerNormalization RMSNormalization")
def _(draw: Draw) -> Case:
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    reach = draw.rare(shape[axis:], shape)
    count = draw.integer(1, len(draw.schema.inputs) - 1)
    parameters = [draw.tensor(draw.pick(shape[axis:], draw.broadcastable(reach))) for _ in range(count)]
    return case(
        draw.tensor(shape),
        *parameters,
        outputs=draw.rare(1, len(draw.schema.outputs)),
        axis=axis,
        epsilon=draw.maybe(0.25),
    )


@builds("LpNormalization")
def _(draw: Draw) -> Case:
    shape = draw.shape(1)
    return case(draw.tensor(shape), axis=draw.axis(len(shape), 1), p=draw.integer(1, 2))


@builds("MeanVarianceNormalization")
def _(draw: Draw) -> Case:
    return case(draw.tensor(image(draw, 2, 3)), axes=draw.pick(None, [2, 3], [1, 2, 3]))


@builds("LRN")
def _(draw: Draw) -> Case:
    shape = [draw.count(), draw.size(7), 2, 3]
    return case(draw.tensor(shape), size=draw.integer(1, 5), alpha=0.5, beta=draw.maybe(0.5), bias=draw.maybe(2.0))
