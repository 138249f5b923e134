"""Training for network.py. It has a module of its own, so that editing `score` costs no fit."""

import copy

import mlflow
import numpy as np
import torch
from fingerprint_training import BINS, features

from casmi_mlflow import Candidates, Query, TrainingView, unpack_fingerprints


def train(training: TrainingView, hidden: int, epochs: int, patience: int, steps: int) -> torch.nn.Module:
    """Return the network as it was after its best epoch on a validation fold."""
    checkpoint, fold = training.folder() / "state.pt", training.validation()
    data = fold.training  # without the fold's molecules and their analogs
    torch.manual_seed(training.seed)
    net = torch.nn.Sequential(
        torch.nn.Linear(2 * BINS, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 2048)
    )
    optimiser, mrrs, best = torch.optim.Adam(net.parameters(), 3e-3), [], {}
    if checkpoint.exists():
        weights, moments, mrrs, best = torch.load(checkpoint)
        net.load_state_dict(weights)
        optimiser.load_state_dict(moments)

    def cosine(query: Query, candidates: Candidates) -> np.ndarray:
        bits = unpack_fingerprints(candidates.fingerprints)
        return (bits * predicted_bits(net, query)).sum(axis=1) / np.sqrt(bits.sum(axis=1) + 1)

    mlflow.log_param("training_spectra", len(data))
    mean = unpack_fingerprints(data.fingerprints).mean(axis=0)
    while len(mrrs) < epochs and len(mrrs) - np.argmax([0, *mrrs]) < patience:
        random = np.random.default_rng([training.seed, len(mrrs)])
        for rows in random.choice(len(data), (steps, 128), p=data.weights):
            spectra, peaks = data.spectra.iloc[rows], data.peaks(rows)
            x = np.array([features(*peaks[i], mz) for i, mz in enumerate(spectra.precursor_mz)])
            y = unpack_fingerprints(data.fingerprints[spectra.structure]) - mean
            loss = 1 - torch.cosine_similarity(net(torch.tensor(x)), torch.tensor(y).float()).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        mrrs.append(fold.mrr(cosine))
        mlflow.log_metrics({"loss": loss.item(), "validation_mrr": mrrs[-1]}, step=len(mrrs))
        best = copy.deepcopy(net.state_dict()) if mrrs[-1] == max(mrrs) else best
        torch.save([net.state_dict(), optimiser.state_dict(), mrrs, best], checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)  # so that a kill leaves no half file
    net.load_state_dict(best)
    return net


def predicted_bits(net: torch.nn.Module, query: Query) -> np.ndarray:
    x = np.array([features(s.mz, s.intensity, s.precursor_mz) for s in query.spectra])
    return net(torch.tensor(x)).mean(dim=0).detach().numpy()
