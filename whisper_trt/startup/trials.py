"""The smallest real work for each library. Only the probe's child imports this, and each trial imports its own."""

from typing import Any

from whisper_trt.errors import StartupError
from whisper_trt.options import EngineOptions
from whisper_trt.startup.driver import ON_CPU, dotted

_WIDTH = 64
_until_exit: list[Any] = []  # TensorRT's objects must be destroyed in a set order, and the child never needs to.


def multiply(options: EngineOptions) -> str:
    import torch

    try:
        dtype = torch.float32 if options.device == "cpu" else torch.float16
        ones = torch.ones(_WIDTH, _WIDTH, dtype=dtype, device=options.device)
        _expect(torch.nn.functional.linear(ones, ones, ones[0]), _WIDTH + 1)
    except RuntimeError as error:
        if "no kernel image" in str(error):
            capability, built = dotted(torch.cuda.get_device_capability(options.device)), torch.cuda.get_arch_list()
            raise StartupError(
                f"torch {torch.__version__} has no kernels for compute capability {capability}: it was built for "
                f"{', '.join(built)}. Install a build that has them, from pytorch.org. {ON_CPU}"
            ) from error
        if "out of memory" in str(error) or "ALLOC_FAILED" in str(error):
            raise StartupError(
                f"{options.device} has no free memory. Stop other programs that use it, or choose another --device."
            ) from error
        raise
    return f"torch {torch.__version__} in {torch.__path__[0]} computes on {options.device}"


def start_triton(options: EngineOptions) -> str:
    import torch
    import triton
    from triton.runtime import driver

    torch.cuda.set_device(options.device)
    target = driver.active.get_current_target()  # Compiles a C module, and links it to the driver.
    return f"Triton {triton.__version__} compiles for sm_{target.arch}"


def attend(options: EngineOptions) -> str:
    """As the torch encoder does, which leaves cuDNN alone on a GPU that its attention does not support."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    ones = torch.ones(1, 2, 1500, _WIDTH, dtype=torch.float16, device=options.device)
    with (
        torch.cuda.device(options.device),
        sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH], set_priority=True),
    ):
        _expect(torch.nn.functional.scaled_dot_product_attention(ones, ones, ones), 1)
    return "the torch encoder's attention runs"


def run_engine(options: EngineOptions) -> str:
    """With no GPU, it only builds one."""
    import torch

    from whisper_trt.engine.backends.tensorrt.flavour import load_flavour
    from whisper_trt.engine.backends.tensorrt.networks import Network
    from whisper_trt.model.layers import Linear

    if options.device != "cpu":
        torch.cuda.set_device(options.device)
    flavour = load_flavour()
    remark = flavour.passed_over and f". It is used because {flavour.passed_over}"
    if options.device == "cpu":
        return f"{flavour.title} loads{remark}"
    capability = torch.cuda.get_device_capability()
    try:
        network = Network(flavour, 1, 8, 8)
        inputs = network.input("inputs", -1, _WIDTH)
        network.output("outputs", network.linear(inputs, Linear(torch.ones(_WIDTH, _WIDTH), None)))
        _expect(_execute(flavour, bytes(network.build(capability))), _WIDTH)
    except StartupError as error:
        if explanation := explain_refusal(flavour.name, flavour.version, capability):
            raise StartupError(explanation) from error
        raise
    return f"{flavour.title} builds and runs an engine{remark}"


def explain_refusal(flavour: str, version: str, capability: tuple[int, int]) -> str | None:
    release = tuple(map(int, version.split(".")[:2]))
    if flavour != "tensorrt-rtx" or capability != (9, 0) or release < (1, 7):
        return None
    return (
        f"tensorrt-rtx {version} does not run on compute capability 9.0: from 1.7 on it builds engines for this GPU, "
        "then refuses to load them. Run: pip install 'tensorrt-rtx>=1.6,<1.7'. --backend torch runs without TensorRT."
    )


def _execute(flavour: Any, plan: bytes) -> Any:
    import torch

    engine = flavour.checked(flavour.runtime.deserialize_cuda_engine(plan), "load an engine")
    context = flavour.create_context(engine)
    _until_exit.extend((engine, context))
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        inputs, outputs = torch.ones(2, 8, _WIDTH, dtype=torch.float16, device="cuda")
        scratch = torch.empty(engine.device_memory_size_v2 + 1, dtype=torch.uint8, device="cuda")
        flavour.checked(context.set_input_shape("inputs", tuple(inputs.shape)), "size its input")
        context.set_device_memory(scratch.data_ptr(), scratch.nbytes)
        flavour.checked(context.set_tensor_address("inputs", inputs.data_ptr()), "bind its input")
        flavour.checked(context.set_tensor_address("outputs", outputs.data_ptr()), "bind its output")
        flavour.checked(context.execute_async_v3(stream.cuda_stream), "run an engine")
        return outputs.cpu()


def compare_kernels(options: EngineOptions) -> str:
    """On a made-up model, so that nothing is downloaded. Loading a model repeats it at that model's sizes."""
    import torch

    from whisper_trt.kernels.plugins import gpu_plugins
    from whisper_trt.kernels.reference.fp8 import FP8
    from whisper_trt.kernels.state import Vocabulary
    from whisper_trt.kernels.verification import verified_plugins
    from whisper_trt.model.checkpoint import Dimensions

    end, first_timestamp, size = 2100, 2112, 2112 + 1501
    # Any narrower, and the projection would go to cuBLAS and its kernel would not be tried.
    dimensions = Dimensions(80, 4 * _WIDTH, 1, 4, 1, 4, audio_positions=1500, text_positions=448, vocabulary=size)
    flags = torch.zeros(size, dtype=torch.int32, device=options.device)
    vocabulary = Vocabulary(flags, end, end + 10, first_timestamp, first_timestamp + 50)
    with torch.cuda.device(options.device if options.device != "cpu" else -1):
        plugins = verified_plugins(dimensions, vocabulary, FP8 if options.precision == "fp8" else torch.float16)
    if not plugins.capturable:
        kernels = vars(gpu_plugins())
        replaced = [name for name, plugin in vars(plugins).items() if callable(plugin) and plugin is not kernels[name]]
        raise StartupError(
            f"These kernels fail on this GPU: {', '.join(replaced)}. Upgrading torch and triton together may cure it."
        )
    return "each kernel agrees with its reference"


def _expect(result: Any, value: float) -> None:
    if not (error := (result.float() - value).abs().max().item()) < 0.01:
        raise ArithmeticError(f"a result that should be {value} is off by {error}")
