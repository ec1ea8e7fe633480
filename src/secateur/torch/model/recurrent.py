"""`RNN`, `LSTM`, `GRU` and their cells as `Linear` calls: `weight_hh_l0` becomes layer `hh_l0`."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from secateur.torch.model.views import LinearView

type Recurrent = nn.RNNBase | nn.RNNCellBase
type State = tuple[Tensor, ...]  # (hidden,), or (hidden, cell) in an LSTM
type UserState = Tensor | State  # as in PyTorch's interface

_STANDARD_FORWARDS = [
    module_class.forward
    for module_class in (nn.RNN, nn.LSTM, nn.GRU, nn.RNNCell, nn.LSTMCell, nn.GRUCell)
]


def is_standard_recurrent(module: nn.Module) -> bool:
    """Return whether `module` has PyTorch's own `forward`, and no reparametrized weight."""
    if type(module).forward not in _STANDARD_FORWARDS or list(module.children()):
        return False
    return not any(name.endswith(("_orig", "_g", "_raw")) for name, _ in module.named_parameters())


def make_recurrent_attributes(module: Recurrent) -> dict[str, object]:
    """Return a layer for each weight matrix, and a `forward` that calls them."""
    attributes: dict[str, object] = {}
    for name, weight in module.named_parameters():
        if name.startswith("weight_"):
            suffix = name.removeprefix("weight_")
            attributes[suffix] = LinearView(weight, getattr(module, f"bias_{suffix}", None))
    if isinstance(module, nn.RNNBase):
        return attributes | {"forward": partial(_run_sequence, module)}
    return attributes | {"forward": partial(_run_cell, module)}


def _run_cell(cell: nn.RNNCellBase, input: Tensor, hx: UserState | None = None) -> UserState:
    zeros = input.new_zeros(*input.shape[:-1], cell.hidden_size)
    state = _read_state(cell, hx, (zeros, zeros))
    return _format_state(_compute_step(cell, "", cell.get_submodule("ih")(input), state))


def _run_sequence(
    rnn: nn.RNNBase, input: Tensor | PackedSequence, hx: UserState | None = None
) -> tuple[Tensor | PackedSequence, UserState]:
    if isinstance(input, Tensor) and input.ndim == 2:  # unbatched
        batch_axis = 0 if rnn.batch_first else 1
        if hx is not None:
            hx = _format_state(tuple(part[:, None] for part in _read_state(rnn, hx, ())))
        output, final = _run_layers(rnn, input.unsqueeze(batch_axis), hx, None)
        return output.squeeze(batch_axis), _format_state(tuple(part[:, 0] for part in final))
    if isinstance(input, Tensor):
        output, final = _run_layers(rnn, input, hx, None)
        return output, _format_state(final)
    if hx is not None:
        hx = rnn.permute_hidden(hx, input.sorted_indices)  # type: ignore[arg-type]
    output, final = _run_layers(rnn, input.data, hx, input.batch_sizes.tolist())
    unsorted = rnn.permute_hidden(_format_state(final), input.unsorted_indices)  # type: ignore[arg-type]
    return PackedSequence(output, *input[1:]), unsorted


def _run_layers(
    rnn: nn.RNNBase, sequence: Tensor, hx: UserState | None, batch_sizes: list[int] | None
) -> tuple[Tensor, State]:
    """Run all layers and directions. With `batch_sizes`, `sequence` is packed."""
    directions = ("", "_reverse") if rnn.bidirectional else ("",)
    time_axis = int(rnn.batch_first)
    batch_size = batch_sizes[0] if batch_sizes else sequence.shape[1 - time_axis]
    zeros = partial(sequence.new_zeros, rnn.num_layers * len(directions), batch_size)
    default = zeros(rnn.proj_size or rnn.hidden_size), zeros(rnn.hidden_size)
    initial_states = zip(*_read_state(rnn, hx, default), strict=True)
    final_states = []
    for layer in range(rnn.num_layers):
        outputs = []
        for direction in directions:
            suffix = f"_l{layer}{direction}"
            projected = rnn.get_submodule(f"ih{suffix}")(sequence)
            steps = projected.split(batch_sizes) if batch_sizes else projected.unbind(time_axis)
            hidden, state = _run_direction(rnn, suffix, steps, next(initial_states))
            outputs.append(torch.cat(hidden) if batch_sizes else torch.stack(hidden, time_axis))
            final_states.append(state)
        sequence = torch.cat(outputs, -1)
    return sequence, tuple(map(torch.stack, zip(*final_states, strict=True)))


def _run_direction(
    rnn: nn.RNNBase, suffix: str, steps: tuple[Tensor, ...], state: State
) -> tuple[list[Tensor], State]:
    order = -1 if suffix.endswith("_reverse") else 1
    outputs = []
    for step in steps[::order]:
        active = len(step)  # in a packed batch, shorter sequences are last and keep their state
        updated = _compute_step(rnn, suffix, step, tuple(part[:active] for part in state))
        outputs.append(updated[0])
        pairs = zip(updated, state, strict=True)
        state = tuple(torch.cat([new, old[active:]]) for new, old in pairs)
    return outputs[::order], state


def _compute_step(module: Recurrent, suffix: str, from_input: Tensor, state: State) -> State:
    hidden = state[0]
    from_hidden = module.get_submodule(f"hh{suffix}")(hidden)
    if isinstance(module, nn.LSTM | nn.LSTMCell):
        input_gate, forget_gate, candidate, output_gate = (from_input + from_hidden).chunk(4, -1)
        cell = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        if getattr(module, "proj_size", 0):
            hidden = module.get_submodule(f"hr{suffix}")(hidden)
        return hidden, cell
    if isinstance(module, nn.GRU | nn.GRUCell):
        reset_gate, update_gate, _ = (from_input + from_hidden).sigmoid().chunk(3, -1)
        candidate = from_input.chunk(3, -1)[-1] + reset_gate * from_hidden.chunk(3, -1)[-1]
        return (candidate.tanh().lerp(hidden, update_gate),)
    activate = torch.tanh if module.nonlinearity == "tanh" else torch.relu
    return (activate(from_input + from_hidden),)


def _read_state(module: Recurrent, hx: UserState | None, default: State) -> State:
    if hx is None:
        return default if isinstance(module, nn.LSTM | nn.LSTMCell) else default[:1]
    return (hx,) if isinstance(hx, Tensor) else tuple(hx)


def _format_state(state: State) -> UserState:
    return state[0] if len(state) == 1 else state
