"""The GPU's kernels, with stand-ins for what only a GPU can run."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._dynamo.exc import TorchDynamoException
from torch.nn.attention import flex_attention
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from curricle_trainers import fast_paths
from curricle_trainers.models import compiler, flex, kernel_checks, kernels, varlen
from curricle_trainers.models.attention import Layer, Packed
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.packing import pack
from curricle_trainers.models.policy import Critic, Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings

from tests.support import cpu_kernels
from tests.support.lab import picture_batch

COMPILED = ("compile", "fused_logprobs")
PLAIN = ("varlen_attention", "flex_attention", *COMPILED)
CAUSAL = Layer(0, None, None, None)
compile_flex = flex.compiled.__wrapped__

tokens = st.lists(st.integers(0, 1), max_size=9).map(tuple)
rows = st.builds(
    lambda prefix, pairs: Packed(pack([prefix + context for context, _ in pairs], [t for _, t in pairs])[0], "cpu"),
    tokens,
    st.lists(st.tuples(tokens, tokens.filter(len)), min_size=1, max_size=6),
)
heads = st.sampled_from([(1, 1), (4, 1), (6, 2)])
layers = st.builds(Layer, st.just(0), st.sampled_from([None, 0.7]), st.none() | st.integers(1, 12), st.none())


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    """Networks choose as on a GPU, in a process that has checked nothing yet."""
    monkeypatch.setattr(kernels, "enable", kernels.enable_gpu_kernels)
    monkeypatch.setattr(kernels, "_faults", {})
    monkeypatch.setattr(flex, "compiled", lambda: flex.attend)
    monkeypatch.setattr(flex, "flex_attention", cpu_kernels.tiled_flex_attention)
    yield
    fast_paths.notices.clear()


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that would have gone to the compiler. They run as they were traced."""
    seen = []
    monkeypatch.setattr(compiler, "inductor", lambda graph, _: seen.append(graph) or graph.forward)
    yield seen
    torch.compiler.reset()


def qkv(packed, heads=(4, 2), head_dim=8, **options):
    torch.manual_seed(0)
    return [torch.randn(1, n, sum(packed.sizes), head_dim, requires_grad=True, **options) for n in (*heads, heads[1])]


def results(attend, layer, inputs):
    output = attend(layer, *inputs)
    return output, torch.autograd.grad(output.sin().sum(), inputs)


def group(prompt, responses, response, device="cpu"):
    return Packed(pack([(1,) * prompt] * responses, [(2,) * response] * responses)[0], device)


def network(path, turned_off=COMPILED, precision="bfloat16", rank=0, kind=Policy):
    runtime = Runtime(path, precision=precision, gradient_checkpointing=True, turned_off=turned_off)
    lora = LoraSettings(rank=rank)
    made = kind(load_model(runtime, runtime.storage(lora)), runtime, lora, 0).shard()
    for name, weight in made.trainable().items():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.1, generator=torch.Generator().manual_seed(0))
    return made


def text(length):
    prompts = [(3, 4, 5, 6), (3, 4, 5, 6), (3, 4, 7)]
    return prompts, [tuple(range(9, 9 + length)), (8, 9), (10,)]


def scores_and_gradient(policy, batch):
    logprobs = policy(*batch).logprobs
    gradients = torch.autograd.grad(logprobs.sum(), list(policy.trainable().values()))
    return logprobs.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def assert_trains_alike(policy, plain, batch, tolerance):
    for found, expected in zip(scores_and_gradient(policy, batch), scores_and_gradient(plain, batch), strict=True):
        assert (found - expected).norm() <= tolerance * expected.norm()


def attention_of(policy):
    return type(policy.model.forward_path._attention_of(group(1, 1, 1)))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.append(operation.__name__.split(".")[0])
        return operation(*args, **kwargs or {})


@given(rows, heads, layers, st.sampled_from([1, 20, 2**16]))
def test_varlen_is_the_plain_attention_in_any_number_of_calls(packed, heads, layer, keys_a_call):
    inputs = qkv(packed, heads)
    with pytest.MonkeyPatch.context() as patch, cpu_kernels.flash_attention():
        patch.setattr(varlen, "KEYS_A_CALL", keys_a_call)
        patch.setattr(varlen, "COPIES_A_CALL", 0)
        found = results(varlen.Varlen(packed), layer, inputs)
    torch.testing.assert_close(found, results(packed, layer, inputs), atol=1e-4, rtol=1e-4)


@settings(max_examples=100)
@given(rows, heads, layers, st.sampled_from([None, 0.5]), st.sampled_from([2, 3, 8]))
def test_flex_is_the_plain_attention_with_tiles_of_any_size(packed, heads, layer, cap, tile):
    inputs, layer = qkv(packed, heads), replace(layer, softcap=cap)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flex, "TILE", tile)
        found = results(flex.Flex(packed).fused, layer, inputs)
    torch.testing.assert_close(found, results(packed, layer, inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("window", "pairs_seen"), [(None, 0.127), (256, 0.031)])
def test_flex_visits_few_tiles_beyond_the_pairs_that_see_each_other(window, pairs_seen):
    packed, visited = group(1000, 7, 1000), []

    def kernel(q, k, v, mask, scale, cap):
        visited.append((mask.tiles[0].sum() + mask.tiles[2].sum()).item() * flex.TILE**2)
        assert (mask.tree.position - mask.tree.horizon.clamp(min=0) + 1).sum() / 8000**2 >= pairs_seen
        return q

    flex.Flex(packed, kernel)(replace(CAUSAL, window=window), *qkv(packed, (1, 1)))
    assert visited[0] / 8000**2 < pairs_seen + 0.11


def varlen_on_meta(packed):
    """Returns the operations of both passes through torch's real operators, and the bytes that are kept between."""
    inputs, kept = qkv(packed, head_dim=64, device="meta", dtype=torch.bfloat16), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.nbytes) or x, lambda x: x)
    with Operations() as operations:
        with hooks:
            output = varlen.Varlen(packed)(CAUSAL, *inputs)
        gradients = torch.autograd.grad(output, inputs, output)
    assert [x.shape for x in gradients] == [x.shape for x in inputs]
    return operations.names, sum(kept)


def test_varlen_has_the_same_kernels_and_keeps_the_same_bytes_however_a_row_is_split():
    few, many = varlen_on_meta(group(500, 2, 500, "meta")), varlen_on_meta(group(500, 100, 10, "meta"))
    assert few == many
    assert [name for name in few[0] if "varlen" in name] == ["_varlen_attn", "_varlen_attn_backward"]
    assert few[0].count("_to_copy") == 1


def test_varlen_takes_several_calls_when_the_copied_keys_would_be_too_many():
    names, _ = varlen_on_meta(group(4000, 40, 10, "meta"))
    assert names.count("_varlen_attn") == 3


def test_the_real_flex_attention_is_compiled_once_for_all_rows_and_windows(monkeypatch, graphs):
    monkeypatch.setattr(flex, "flex_attention", flex_attention.flex_attention)
    kernel = compile_flex()
    for packed, window in [(group(300, 2, 45), None), (group(7, 9, 20), 5), (group(128, 3, 128), 200)]:
        inputs, layer = qkv(packed, head_dim=16), Layer(0, 0.3, window, 2.0)
        with torch.no_grad():
            found = flex.Flex(packed, kernel).fused(layer, *(x.detach() for x in inputs))
            torch.testing.assert_close(found, packed(layer, *inputs), atol=1e-4, rtol=1e-4)
    assert len(graphs) == 1


def test_flex_that_fails_to_compile_between_two_checkpointed_layers_loses_nothing():
    packed, calls = group(100, 2, 30), []

    def kernel(*arguments):
        calls.append(len(calls))
        if len(calls) == 2:
            raise TorchDynamoException("no compiler")
        return flex.attend(*arguments)

    def through_three_layers(attend):
        def layers(layer, q, k, v):
            for index in range(3):
                q = checkpoint(attend, replace(layer, index=index), q, k, v, use_reentrant=False).transpose(1, 2)
            return q

        return results(layers, replace(CAUSAL, softcap=2.0), qkv(packed))

    torch.testing.assert_close(through_three_layers(flex.Flex(packed, kernel)), through_three_layers(packed))
    assert len(calls) == 3  # the first layer, the failure, and the first layer again
    assert "failed to compile" in fast_paths.notices["flex_attention"]


@pytest.mark.parametrize(
    ("family", "attention"), [("mistral", varlen.Varlen), ("qwen2_5_vl", varlen.Varlen), ("gemma2", flex.Flex)]
)
def test_a_model_gets_its_attention_and_trains_as_on_the_plain_path(models, family, attention):
    path, batch = models(family), text(140)
    if family == "qwen2_5_vl":
        samples = picture_batch(path)[0]
        batch = [sample.prompt for sample in samples], [sample.response for sample in samples]
    with cpu_kernels.flash_attention():
        policy, plain = network(path), network(path, PLAIN)
        assert (attention_of(policy), attention_of(plain), fast_paths.notices) == (attention, Packed, {})
        assert_trains_alike(policy, plain, batch, 0.03)


@pytest.mark.parametrize("fault", [{"from_the_end": False}, {"extra_keys": 1}, {"gradient_factor": 1.2}])
def test_a_wrong_varlen_kernel_is_caught(tiny, fault):
    with cpu_kernels.flash_attention(**fault):
        assert attention_of(network(tiny)) is Packed
    assert "differs from the plain path's" in fast_paths.notices["varlen_attention"]


def test_a_kernel_that_the_device_lacks_is_not_used_by_any_network(tiny):
    assert [attention_of(network(tiny, kind=kind)) for kind in (Policy, Critic)] == [Packed, Packed]
    assert "_flash_attention_forward" in fast_paths.notices["varlen_attention"]


def test_a_flex_kernel_that_ignores_the_cap_is_caught(monkeypatch, models):
    monkeypatch.setattr(flex, "compiled", lambda: lambda *arguments: flex.attend(*arguments[:-1], None))
    assert attention_of(network(models("gemma2"))) is Packed
    assert "differs from the plain path's" in fast_paths.notices["flex_attention"]


def test_float32_is_not_sent_to_a_kernel_of_half_precision(tiny):
    assert (attention_of(network(tiny, precision="float32")), fast_paths.notices) == (Packed, {})


def test_a_process_checks_once_for_all_its_networks_and_draws_nothing_from_training(monkeypatch, tiny):
    checks = []
    monkeypatch.setattr(kernels, "check_attention", lambda *given: checks.append(kernel_checks.check_attention(*given)))
    runtime = Runtime(tiny, precision="bfloat16", turned_off=COMPILED)
    loaded = [load_model(runtime, dtype) for dtype in ("float32", "bfloat16")]
    before = torch.get_rng_state()
    with cpu_kernels.flash_attention():
        for model in loaded:
            kernels.enable(model, runtime)
    assert len(checks) == 1
    assert torch.equal(before, torch.get_rng_state())


def test_a_lone_rank_passes_bfloat16_between_its_float32_blocks(tiny):
    policy, types = network(tiny, PLAIN), set()
    for block in policy.model.model.layers:
        block.register_forward_hook(lambda block, inputs, output: types.update([inputs[0].dtype, output.dtype]))
    policy(*text(3))
    assert (types, {weight.dtype for weight in policy.parameters()}) == ({torch.bfloat16}, {torch.float32})


@pytest.mark.parametrize("family", ["qwen2", "gemma2", "qwen2_5_vl"])
def test_a_wrong_compiler_is_caught_with_no_use_of_the_weights_or_the_random_state(monkeypatch, models, family):
    def compile_wrongly(layers):
        layers.layers[1].mlp.register_forward_hook(lambda module, inputs, output: output.roll(1, dims=1))

    monkeypatch.setattr(kernels, "check_blocks", partial(kernel_checks.check_blocks, transform=compile_wrongly))
    runtime = Runtime(models(family), precision="bfloat16", turned_off=tuple(set(PLAIN) - {"compile"}))
    model = load_model(runtime, "float32").to("meta")
    kinds, before = [type(module) for module in model.modules()], torch.get_rng_state()
    kernels.enable(model, runtime)
    assert "differs from the plain path's" in fast_paths.notices["compile"]
    assert kinds == [type(module) for module in model.modules()]
    assert torch.equal(before, torch.get_rng_state())


def test_blocks_compile_once_for_all_layers_and_rows_and_survive_a_later_failure(monkeypatch, tiny, graphs):
    with cpu_kernels.flash_attention():
        policy, plain = network(tiny, ("fused_logprobs",), rank=2), network(tiny, rank=2)
        assert policy.state_dict().keys() == plain.state_dict().keys()
        checked = len(graphs)
        assert_trains_alike(policy, plain, text(5), 1e-6)
        trained = len(graphs)
        for batch in (text(24), text(56), text(1), ([(3,)], [(4,)])):
            assert_trains_alike(policy, plain, batch, 1e-6)
        assert 0 < checked <= trained == len(graphs) <= 16
        assert not fast_paths.notices

        monkeypatch.setattr(compiler, "inductor", lambda *_: 1 / 0)
        with torch.no_grad():
            adapted = policy(*text(5)).logprobs
            for each in (policy, plain):
                each.scale_adapter(0)
            reference = policy(*text(5)).logprobs
            assert torch.equal(reference, plain(*text(5)).logprobs)
            assert not torch.equal(reference, adapted)
            for each in (policy, plain):
                each.scale_adapter(1)
        assert "failed to compile (ZeroDivisionError)" in fast_paths.notices["compile"]
        assert_trains_alike(policy, plain, text(7), 1e-6)
