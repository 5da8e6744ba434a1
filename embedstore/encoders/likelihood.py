"""How likely a language model finds a caption, in a few numbers."""

import torch

from .column_names import LIKELIHOOD


def token_figures(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """``(n, 5)``: each target's log-probability and rank, and its distribution's entropy, variance and peak."""
    logs = logits.log_softmax(-1, dtype=torch.float32)
    own = logs.gather(1, targets[:, None])
    weighted = logs.exp().mul_(logs)
    entropy = -weighted.sum(1)
    variance = weighted.mul_(logs).sum(1) - entropy**2
    return torch.stack([own[:, 0], (logs > own).sum(1).float(), entropy, variance, logs.amax(1)], 1)


def summaries(figures: torch.Tensor, n: torch.Tensor) -> torch.Tensor:
    """The columns of ``LIKELIHOOD``, from ``(n, positions, 5)``.

    A row has ``n[row]`` tokens, and then the figures of a full stop after them.
    """
    rows = torch.arange(len(figures), device=figures.device)
    real = torch.arange(figures.shape[1], device=figures.device) < n[:, None]
    logs, ranks, entropies, variances, peaks = figures.unbind(-1)

    def mean(values: torch.Tensor) -> torch.Tensor:
        return (values * real).sum(1) / n

    def spread(values: torch.Tensor) -> torch.Tensor:
        return mean((values - mean(values)[:, None]) ** 2).sqrt()

    columns = {
        "mean log-probability": mean(logs),
        "spread of log-probability": spread(logs),
        "least log-probability": logs.masked_fill(~real, torch.inf).amin(1),
        "greatest log-probability": logs.masked_fill(~real, -torch.inf).amax(1),
        "first log-probability": logs[:, 0],
        "last log-probability": logs[rows, n - 1],
        "total log-probability": mean(logs) * n,
        "mean entropy": mean(entropies),
        "spread of entropy": spread(entropies),
        "mean log rank": mean(ranks.log1p()),
        "share ranked first": mean(ranks == 0),
        "share in the top 10": mean(ranks < 10),
        "share past the top 100": mean(ranks >= 100),
        "standard score": mean(logs + entropies) * (n / mean(variances).clamp(min=1e-6)).sqrt(),
        "mean gap to the likeliest": mean(logs - peaks),
        "log-probability of ending": logs[rows, n],
        "entropy at the end": entropies[rows, n],
        "log of tokens": n.log(),
    }
    return torch.stack([columns[name] for name in LIKELIHOOD], 1)
