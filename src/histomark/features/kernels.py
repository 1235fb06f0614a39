"""Float32 layers for inference on a CPU, which compute what torch's do in less time."""

import torch
from torch import Tensor, nn

# Winograd's F(4x4, 3x3) (Lavin and Gray 2016), each transform written for a flattened square.
_INPUT, _FILTER, _OUTPUT = (
    torch.kron(matrix, matrix)
    for matrix in (
        torch.tensor(
            [
                [4.0, 0, -5, 0, 1, 0],
                [0, -4, -4, 1, 1, 0],
                [0, 4, -4, -1, 1, 0],
                [0, -2, -1, 2, 1, 0],
                [0, 2, -1, -2, 1, 0],
                [0, 4, 0, -5, 0, 1],
            ]
        ),
        torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]),
    )
)
_COLUMN_OF_ONES = 7  # of _OUTPUT: what is added there reaches all 16 pixels, as a bias should


class FusedConv(nn.Module):
    """conv(x) + shortcut, then ReLU if asked, as one oneDNN call on weights that are packed only once."""

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        assert conv.bias is not None
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.filters, self.shift, self.relu = conv.weight.detach(), conv.bias.detach(), relu

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """`shortcut` is overwritten. The first call packs the weights to suit its input."""
        dnn = torch.ops.mkldnn
        if not self.filters.is_mkldnn:
            self.filters = dnn._reorder_convolution_weight(self.filters, *self.geometry, x.shape)
        arguments = (x, self.filters, self.shift, *self.geometry)
        if shortcut is None:
            return dnn._convolution_pointwise(*arguments, "relu" if self.relu else "none", [], "")
        activation = "relu" if self.relu else None
        return dnn._convolution_pointwise_.binary(shortcut, *arguments, "add", None, activation, [], None)


class WinogradConv(nn.Module):
    """A 3x3 convolution of stride 1, + shortcut, then ReLU, in a quarter of the multiplications."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        assert conv.bias is not None
        filters = conv.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self.filters = (_FILTER @ filters).view(36, conv.in_channels, conv.out_channels)
        self.shift = conv.bias.detach()

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        count, channels, height, width = x.shape
        rows, columns = -(-height // 4), -(-width // 4)
        padding = (0, 0, 1, 4 * columns - width + 1, 1, 4 * rows - height + 1)
        padded = nn.functional.pad(x.permute(0, 2, 3, 1), padding)
        squares = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = torch.bmm((_INPUT @ squares).view(36, -1, channels), self.filters)
        products[_COLUMN_OF_ONES] += self.shift
        out = (_OUTPUT @ products.view(36, -1)).view(4, 4, count, rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
        out = out.reshape(count, 4 * rows, 4 * columns, -1)[:, :height, :width].permute(0, 3, 1, 2)
        out = out.contiguous(memory_format=torch.channels_last) if shortcut is None else shortcut.add_(out)
        return out.relu_()
