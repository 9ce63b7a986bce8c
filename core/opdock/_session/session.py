"""A model that is ready to run."""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from opdock._contract.executable import CompileFailure, Launches, Recordings, RunContext
from opdock._interrupts import uninterrupted
from opdock._load.source import ModelLike
from opdock._plan.plan import Placement
from opdock._session import background
from opdock._session.arguments import asked_outputs, flag, given_feeds, instance, wrong_type
from opdock._session.binding import IOBinding
from opdock._session.cores import usable_cores
from opdock._session.feeds import convert
from opdock._session.handover import Bound
from opdock._session.keeper import Keeper
from opdock._session.loader import Loader
from opdock._session.logs import at_severity, log
from opdock._session.metadata import ModelMetadata, NodeArg, node_arg
from opdock._session.options import NEVER_CANCELLED, RunOptions, SessionOptions, run_context, session_options
from opdock._session.ort_value import OrtValue, allocate, copy_of
from opdock._session.pickling import reduced, with_state_of
from opdock._session.planner import Planner
from opdock._session.profiling import Profiler
from opdock._session.providers import CPU_ALIAS, Options, ProviderList, find_device, open_providers
from opdock._session.recipe import Recipe, allows_fallback, take_providers, take_recipe
from opdock._session.records import session_record
from opdock._session.request import Feeds, Request
from opdock._session.results import ort_values, owned
from opdock._session.shelf import plan_key
from opdock._session.sloppy_providers import are_all_onnxruntimes, mended
from opdock._session.stepping import SteppedRun
from opdock._session.unversioned_pickles import migrate_session
from opdock.errors import InvalidArgument, ModelLoadCanceled, OpdockError

_OWN_ATTRIBUTES = frozenset(
    ("_recipe", "_planner", "_given_options", "_model_path", "_from_bytes", "_profiler", "_profiling_start_time_ns")
)


class _Derived:
    """A read-only property, except that a program may assign a value of its own in its place."""

    def __init__(self, read: Callable[[Any], object]) -> None:
        self._read = read

    def __get__(self, session: object, owner: type | None = None) -> Any:
        return self if session is None else self._read(session)


class InferenceSession:
    """A loaded model. Many threads may run it at once, and it can be pickled and used after a fork.

    Args:
        path_or_bytes: a path, the bytes of a model, or a `ModelProto`.
        providers: a priority list of names, or of names with their options.
        fallback: if False, only the listed providers may run nodes, and each of them must be usable.
        kwargs: onnxruntime's other keywords. With `enable_fallback=0`, a malformed list of providers is an error.
    """

    _profiler: Profiler | None
    _forgives_providers = staticmethod(are_all_onnxruntimes)

    # onnxruntime's private attributes, which libraries read. `_model_path` and `_sess_options` are two more.
    _sess = _Derived(lambda self: self)
    _providers = _Derived(lambda self: self.get_providers())
    _provider_options = _Derived(lambda self: self.get_provider_options())
    _fallback_providers = _Derived(lambda self: [CPU_ALIAS])
    _enable_fallback = _Derived(lambda self: False)
    _inputs_meta = _Derived(lambda self: InferenceSession.get_inputs(self))
    _outputs_meta = _Derived(lambda self: InferenceSession.get_outputs(self))
    _overridable_initializers = _Derived(lambda self: InferenceSession.get_overridable_initializers(self))
    _model_meta = _Derived(lambda self: InferenceSession.get_modelmeta(self))
    _model_bytes = _Derived(lambda self: self._recipe.source.serialized() if self._from_bytes else None)
    _sess_options_initial = _Derived(lambda self: self._sess_options)

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        provider_options: Sequence[Options] | None = None,
        *,
        fallback: bool = True,
        **kwargs: Any,
    ) -> None:
        given = session_options(sess_options)
        if allows_fallback(fallback, given) and flag(kwargs.get("enable_fallback", True), "enable_fallback"):
            providers, provider_options = mended(providers, provider_options, self._forgives_providers)
        recipe = take_recipe(path_or_bytes, given, providers, provider_options, fallback)
        profiler = Profiler(recipe.options.profile_file_prefix) if recipe.options.enable_profiling else None
        path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._start(recipe, path, isinstance(path_or_bytes, bytes), given)
        if recipe.options.optimized_model_filepath:
            with uninterrupted():
                from opdock._session.saving import save_optimized

            save_optimized(self._planner.loader)
        if profiler:
            profiler.record_loading()
            profiler.write_after(self)
            self._profiler, self._profiling_start_time_ns = profiler, profiler.start_time_ns

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: RunOptions | None = None
    ) -> list[Any]:
        """Compute the named values, or with None the model's outputs.

        Any value of the main graph can be named, and only what those need is computed.
        """
        if output_names is None or type(output_names) is list:
            names = tuple(output_names) if output_names else ()
        else:
            names = asked_outputs(output_names)
        try:
            request = self._planner.recent[names]
            inputs = request.exact_inputs(input_feed)
        except (KeyError, TypeError, AttributeError):
            inputs = None
        if inputs is None:
            input_feed = given_feeds(input_feed, self._planner.description.inputs)
            request = self._planner.request(asked_outputs(names), input_feed)
            inputs = request.inputs(input_feed)
        return owned(self._execute(request, inputs, run_options), inputs)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(outputs, user_data, error)`. Without an error it is "".

        The names and the feeds are copied now, so the caller may reuse them at once.
        """
        if not callable(callback):
            raise wrong_type("callback", "a function", callback)
        planner, refusal = self._planner, ""
        try:
            names = asked_outputs(output_names)
            input_feed = given_feeds(input_feed, planner.description.inputs)
            planner.check_feeds(input_feed)
            feeds = {
                name: copy_of(convert(value, planner.description.feedable[name], f"Input {name!r}"))
                for name, value in input_feed.items()
            }
        except OpdockError as error:
            refusal = str(error)

        def work() -> None:
            try:
                outputs, problem = [] if refusal else self.run(names, feeds, run_options), refusal
            except BaseException as error:
                outputs, problem = [], str(error) or type(error).__name__
            try:
                callback(outputs, user_data, problem)
            except BaseException:
                log.exception("The callback of run_async failed.")

        background.start(work)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Feeds, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        """Like `run`, but each output stays on the device that computed it."""
        feeds = given_feeds(input_dict_ort_values, self._planner.description.inputs)
        request = self._planner.request(asked_outputs(output_names), feeds)
        inputs = request.inputs(feeds)
        results = self._execute(request, inputs, run_options)
        return ort_values(request.output_names, results, inputs, self._planner.output_types)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        call = instance(iobinding, IOBinding, "iobinding")._call()
        iobinding._deliver(call, self._execute(call.request, call.inputs, run_options, call.bound))

    def steps(
        self, feeds: Feeds | IOBinding, output_names: Sequence[str] | None = None, run_options: RunOptions | None = None
    ) -> SteppedRun:
        """A run to advance a slice at a time. The caller may reuse its inputs meanwhile, but no output's buffer."""
        if not isinstance(feeds, IOBinding):
            given = given_feeds(feeds, self._planner.description.inputs)
            request = self._planner.request(asked_outputs(output_names), given)
            inputs, context = copy_of(request.inputs(given)), run_context(run_options)
            finish = partial(ort_values, request.output_names, inputs=inputs, types=self._planner.output_types)
            return SteppedRun(self._launches(request, inputs, context), context, finish)
        if output_names:
            raise InvalidArgument("A binding names its own outputs. Call bind_output for each, and pass no names.")
        binding = feeds._as_now()
        call = binding._call().with_own_inputs()

        def deliver(results: Sequence[Any]) -> list[OrtValue]:
            binding._deliver(call, results)
            return binding.get_outputs()

        context = run_context(run_options)._binding(call.bound)
        return SteppedRun(self._launches(call.request, call.inputs, context), context, deliver)

    def placement(self) -> list[Placement]:
        """Where each node runs, and why not on a provider before that one."""
        return list(self._planner.main.placements)

    def recordings(self) -> Recordings:
        """How often a run has met shapes that nothing was ready for, and the sizes that nodes have needed fixed."""
        each = [part.executable.recordings for plan in self._planner.plans for part in plan.account.partitions]
        return Recordings(sum(one.count for one in each), [size for one in each for size in one.specializations])

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(*each) for each in self._planner.description.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(name, self._planner.output_types[name]) for name in self._planner.description.output_names]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [node_arg(*each) for each in self._planner.description.overridable.items()]

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._planner.description.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The usable providers of the session's list, whether or not they got a node."""
        return list(self._given_options)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return copy.deepcopy(self._given_options)

    def set_providers(
        self, providers: ProviderList | None = None, provider_options: Sequence[Options] | None = None
    ) -> None:
        """Load the model again for another priority list. If that fails, the session stays as it was."""
        providers, provider_options = take_providers(providers, provider_options)
        self._open(replace(self._recipe, providers=providers, provider_options=provider_options))

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """A tensor with any contents, on a device of this session's providers."""
        device = find_device(device_type, device_id, self._planner.providers.listed)
        return OrtValue(allocate(device, shape, element_type))

    def end_profiling(self) -> str:
        """Write the trace that `enable_profiling` began, and return its path. Without one it is ""."""
        path = self._profiler.write() if self._profiler else ""
        self._profiler = None  # only now, so that a trace that could not be written is not lost
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def disable_fallback(self) -> None:
        """No effect: a run that fails is never tried again on other providers."""

    def enable_fallback(self) -> None:
        """No effect."""

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, InferenceSession, self._pickled_record())

    def __copy__(self) -> Self:
        return with_state_of(self, self._twin(), None)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return with_state_of(self, self._twin(), memo)

    def __getstate__(self) -> dict[str, Any]:
        """The attributes that a subclass or the program has added."""
        state = {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES}
        if type(self._sess_options) is SessionOptions:  # the record has them
            del state["_sess_options"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate_session(self, state) if "_planner" in state else state)

    def _pickled_record(self) -> dict[str, Any]:
        return {**session_record(self._recipe), "path": self._model_path, "from_bytes": self._from_bytes}

    def _twin(self) -> Self:
        twin = type(self).__new__(type(self))
        twin._start(self._recipe, self._model_path, self._from_bytes)
        return twin

    def _start(
        self, recipe: Recipe, path: str | None = None, from_bytes: bool = False, given: SessionOptions | None = None
    ) -> None:
        self._model_path, self._from_bytes = path, from_bytes
        self._sess_options = copy.copy(recipe.options) if given is None else given
        self._profiler = None
        self._profiling_start_time_ns = 0
        self._open(recipe)

    def _open(self, recipe: Recipe) -> None:
        def checkpoint() -> None:
            if self._sess_options._load_cancelled:
                raise ModelLoadCanceled("Loading was cancelled through the session's options.")

        options, keeper = recipe.options, Keeper(recipe.shelf)
        threads = options.intra_op_num_threads or usable_cores()
        arguments = recipe.providers, recipe.provider_options, threads, recipe.fallback, keeper.signal
        opened, given = at_severity(options.log_severity_level, lambda: open_providers(*arguments))
        keeper.key = plan_key(options, opened, given, threads) if recipe.shelf else None
        planner = Planner(Loader(recipe.source, opened, options), checkpoint, keeper)
        self._recipe, self._planner, self._given_options = recipe, planner, given

    def _execute(
        self, request: Request, inputs: Sequence[Any], run_options: RunOptions | None, bound: Bound | None = None
    ) -> Sequence[Any]:
        context = NEVER_CANCELLED if run_options is None else run_context(run_options)
        if bound:
            context = context._binding(bound)
        profiler = self._profiler
        try:
            if profiler is None:
                results = request.plan.executable.run(inputs, context)
            else:
                launches = request.plan.executable.launches(inputs, context)
                results, _ = profiler.run(launches, context, self._planner.providers.everyone)
        except CompileFailure as failure:
            return self._execute(*self._fall_back(failure, request, inputs), run_options)
        return results if request.picks is None else request.pick(results)

    def _launches(self, request: Request, inputs: Sequence[Any], context: RunContext) -> Launches:
        try:
            return request.pick((yield from request.plan.executable.launches(inputs, context)))
        except CompileFailure as failure:
            return (yield from self._launches(*self._fall_back(failure, request, inputs), context))

    def _fall_back(self, failure: CompileFailure, request: Request, inputs: Sequence[Any]) -> tuple[Request, list[Any]]:
        """The same call, on plans without the provider that failed.

        It can start again: an input is written only in ways that do no harm twice, as a cache's new rows are.
        """
        if all(row.provider != failure.provider for row in request.plan.placements):
            raise failure  # leaving that provider out would change nothing
        if failure.provider not in self._planner.providers.failed:  # or another thread has got here first
            self._planner = self._planner.without(failure)
        feeds = dict(zip(request.plan.input_names, inputs))
        request = self._planner.request(request.output_names, feeds)
        if any(row.provider == failure.provider for row in request.plan.placements):
            raise failure
        return request, request.inputs(feeds)
