"""Pre-trains a small transformer on one text, then fine-tunes LoRA adapters on another.

An ordinary torchrun script that needs only PyTorch, and knows nothing of bulkhead:

    torchrun --nnodes 2 --node_rank N --master_addr HOST finetune_tiny.py --data FILE
"""

import argparse
import hashlib
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

WIDTH, HEADS, LAYERS, CONTEXT, BATCH, RANK = 64, 4, 2, 64, 16, 8


class LoraLinear(nn.Module):
    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, RANK, bias=False)
        self.up = nn.Linear(RANK, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.up(self.down(x))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)])
        self.attend = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.widen = nn.Linear(WIDTH, 4 * WIDTH)
        self.narrow = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.attend(self.norms[0](x)).view(len(x), CONTEXT, 3, HEADS, -1)
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        future = torch.full((CONTEXT, CONTEXT), float("-inf")).triu(1)
        weights = (query @ key.transpose(-1, -2) / (WIDTH / HEADS) ** 0.5 + future).softmax(-1)
        x = x + self.mix((weights @ value).transpose(1, 2).flatten(2))
        return x + self.narrow(functional.gelu(self.widen(self.norms[1](x))))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, WIDTH)
        self.position = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.embedding(tokens) + self.position))


def add_adapters(model: Transformer) -> None:
    model.requires_grad_(False)
    for parent in [model, *model.blocks]:
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear):
                setattr(parent, name, LoraLinear(child))


def shared_text(path: Path) -> Tensor:
    """Only rank 0 reads the file. The others get it over the network."""
    box = [path.read_bytes() if dist.get_rank() == 0 else b""]
    dist.broadcast_object_list(box)
    return torch.tensor(list(box[0]))


def train(model: nn.Module, text: Tensor, steps: int, phase: str) -> None:
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=5e-3)
    windows = text.unfold(0, CONTEXT + 1, 1)
    recent = []
    for step in range(1, steps + 1):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        loss = functional.cross_entropy(parallel(batch[:, :-1]).transpose(1, 2), batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        recent.append(loss.item())
        if step == 1 or step % 20 == 0:
            print(f"{phase} step {step} loss {sum(recent) / len(recent):.3f}", flush=True)
            recent.clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the text to fine-tune on")
    parser.add_argument("--base-data", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    parser.add_argument("--steps", type=int, default=100, help="of each phase")
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())  # so the ranks agree only if they really communicate
    model = Transformer()
    train(model, shared_text(arguments.base_data), arguments.steps, "pre-train")
    add_adapters(model)
    train(model, shared_text(arguments.data), arguments.steps, "fine-tune")

    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    print(f"rank {dist.get_rank()} weights {hashlib.sha256(weights).hexdigest()}", flush=True)
    if dist.get_rank() == 0:
        Path("results").mkdir(exist_ok=True)
        adapters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        torch.save(adapters, "results/adapters.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
