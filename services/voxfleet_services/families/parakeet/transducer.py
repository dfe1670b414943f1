"""The networks of Parakeet's token-and-duration transducer (TDT), with the published names."""

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.families.parakeet.config import ParakeetConfig


class Predictor(nn.Module):
    """The prediction network: an LSTM over the tokens so far, run one step at a time."""

    def __init__(self, config: ParakeetConfig) -> None:
        super().__init__()
        width = config.decoder_hidden_size
        self.embedding = nn.Embedding(config.vocab_size, width)
        self.lstm = nn.LSTM(width, width, config.num_decoder_layers)
        self.decoder_projector = nn.Linear(width, width)
        self.gates = nn.ModuleList()

    def fuse_gates(self) -> None:
        """Call this once, when the weights are loaded. It makes each layer one linear layer."""
        for weights in self.lstm.all_weights:
            from_input, from_state, input_bias, state_bias = weights
            gates = nn.Linear(1, 1)
            gates.weight = nn.Parameter(torch.cat([from_input, from_state], dim=1), False)
            gates.bias = nn.Parameter(input_bias + state_bias, False)
            self.gates.append(gates)
        del self.lstm

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """[batch], [batch, 2 * layers, width] -> the prediction, [batch, width], and the state"""
        x, states = self.embedding(tokens), []
        for layer, gates in enumerate(self.gates):
            hidden, cell = state[:, 2 * layer], state[:, 2 * layer + 1]
            write, keep, update, read = gates(torch.cat([x, hidden], dim=1)).chunk(4, dim=1)
            cell = keep.sigmoid() * cell + write.sigmoid() * update.tanh()
            x = read.sigmoid() * cell.tanh()
            states += [x, cell]
        return self.decoder_projector(x), torch.stack(states, dim=1)


class Joint(nn.Module):
    def __init__(self, config: ParakeetConfig) -> None:
        super().__init__()
        self._sizes = [config.vocab_size, len(config.durations)]
        self.head = nn.Linear(config.decoder_hidden_size, sum(self._sizes))

    def forward(self, frames: Tensor, predictions: Tensor) -> tuple[Tensor, Tensor]:
        """Each is [batch, width]. It returns log probabilities of the tokens and the durations."""
        tokens, durations = self.head(F.relu(frames + predictions)).split(self._sizes, dim=1)
        return tokens.log_softmax(1), durations.log_softmax(1)
