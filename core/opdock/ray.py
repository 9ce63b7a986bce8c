"""A model over a Ray dataset, on all the machines of a cluster. It needs the extra `ray`."""

from collections.abc import Mapping, Sequence
from typing import Any

try:
    import ray.data
except ImportError as error:
    raise ImportError(f'opdock.ray needs Ray Data ({error}). Install it with: pip install "ray[data]"') from error

from opdock._load.source import ModelLike
from opdock._session.options import SessionOptions
from opdock._session.providers import Options, ProviderList
from opdock._tools.ray.actor import Predictor
from opdock._tools.ray.columns import map_columns
from opdock._tools.ray.shipment import pack
from opdock.errors import InvalidArgument

__all__ = ["predict"]


def predict(
    dataset: ray.data.Dataset,
    model: ModelLike,
    sess_options: SessionOptions | None = None,
    providers: ProviderList | None = None,
    provider_options: Sequence[Options] | None = None,
    *,
    fallback: bool = True,
    inputs: Mapping[str, str | Sequence[str]] | None = None,
    outputs: Sequence[str] | Mapping[str, str] | None = None,
    keep: Sequence[str] | None = None,
    batch_size: int = 64,
    num_cpus: float = 1,
    **map_options: Any,
) -> ray.data.Dataset:
    """The dataset with a column for each of the model's outputs. It is computed when it is consumed.

    The arguments from `model` to `fallback` are those of the `InferenceSession` that each actor opens.
    The model is read and checked now, so only this process needs its files.

    Args:
        inputs: an input's column, or several to put side by side. By default it is the one of the same name.
        outputs: the values to compute, or a dict that also names their columns. By default, the model's outputs.
        keep: the dataset's columns that the result has too. By default, all.
        batch_size: the most rows for one run.
        num_cpus: what each actor reserves, and its threads unless `sess_options` sets them.
        map_options: for `Dataset.map_batches`, such as `compute` or `num_gpus`.
    """
    if not isinstance(dataset, ray.data.Dataset):
        raise InvalidArgument(f"The dataset must be a ray.data.Dataset, not {type(dataset).__name__}.")
    if not isinstance(batch_size, int) or batch_size < 1:
        raise InvalidArgument(f"batch_size must be a positive integer, not {batch_size!r}.")
    if not isinstance(num_cpus, int | float) or not num_cpus >= 0:
        raise InvalidArgument(f"num_cpus must be a number that is not negative, not {num_cpus!r}.")
    threads = max(1, int(num_cpus))
    shipment, description = pack(model, sess_options, providers, provider_options, fallback, threads)
    columns = map_columns(description, inputs, outputs, keep)
    if present := dataset.columns():  # an empty dataset may have no schema
        columns.check(present)
    return dataset.map_batches(
        Predictor,
        # In a list, since Ray may replace a reference that is itself an argument with its value.
        fn_constructor_args=([ray.put(shipment)], columns),
        batch_format="pyarrow",
        batch_size=batch_size,
        num_cpus=num_cpus,
        **map_options,
    )
