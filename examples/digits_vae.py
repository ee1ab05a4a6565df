"""A variational autoencoder for images whose pixels are often exactly black or white.

The images are scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak, 1998).
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.distributions import kl_divergence

import likelynet as ln

torch.manual_seed(0)
train, test = torch.tensor(load_digits().data / 16, dtype=torch.float32).split([1500, 297])
latent, pixel, size = ln.family("normal"), ln.family("inflated_beta"), 6
prior = latent.distribution(latent.to_raw(loc=torch.zeros(size), scale=1.0))


def network(inputs, cells, family):
    """It gives the family's raw outputs for each of several cells."""
    shape = (cells, family.n_outputs)
    return nn.Sequential(
        nn.Linear(inputs, 96), nn.SiLU(), nn.Linear(96, shape[0] * shape[1]), nn.Unflatten(-1, shape)
    )


encoder, decoder = network(64, size, latent), network(size, 64, pixel)


def loss_per_image(images):
    code = latent.distribution(encoder(images))
    mismatch = ln.nll(pixel, decoder(code.rsample()), images, reduction="sum")
    return (mismatch + kl_divergence(code, prior).sum()) / len(images)


optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=5e-3)
for _ in range(500):
    optimizer.zero_grad()
    loss_per_image(train[torch.randint(len(train), (64,))]).backward()
    optimizer.step()

with torch.no_grad():
    invented = pixel.distribution(decoder(prior.sample(500))).sample()
    error = (
        (pixel.distribution(decoder(latent.distribution(encoder(test)).mean)).mean - test).abs().mean().item()
    )
print(f"Pixels of unseen images are rebuilt to {error:.3f}.")
for name, images in (("real", test), ("invented", invented)):
    print(
        f"{name}: {(images == 0).float().mean():.0%} of pixels are 0, and {(images == 1).float().mean():.0%} are 1"
    )
