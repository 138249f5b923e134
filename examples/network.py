"""A torch network that stops early, logs its curves, resumes after a kill and survives edits to `score`.

casmi evaluate data=example scorer=examples/network.yaml
"""

import copy
from pathlib import Path

import mlflow
import numpy as np
import torch
from fingerprint_model import BINS, features

from casmi_mlflow import Candidates, Query, Scorer, TrainingView, unpack_fingerprints

VERSION = 1  # raise it when you change `train` or `features`


class Network(Scorer):
    def __init__(self, hidden: int = 512, epochs: int = 30, patience: int = 3, steps: int = 100) -> None:
        self.hidden, self.epochs, self.patience, self.steps = hidden, epochs, patience, steps

    def fit(self, training: TrainingView) -> None:
        shape = {name: getattr(self, name) for name in ("hidden", "epochs", "patience", "steps")}
        checkpoint = training.folder(version=VERSION, **shape) / "state.pt"
        self.net = training.cached(lambda: self.train(training, checkpoint), version=VERSION, **shape)

    def train(self, training: TrainingView, checkpoint: Path) -> torch.nn.Module:
        fold = training.validation()
        data = fold.training  # without the fold's molecules and their analogs
        torch.manual_seed(training.seed)
        layers = torch.nn.Linear(2 * BINS, self.hidden), torch.nn.ReLU(), torch.nn.Linear(self.hidden, 2048)
        self.net = torch.nn.Sequential(*layers)
        optimiser, mrrs, best = torch.optim.Adam(self.net.parameters(), 3e-3), [], {}
        if checkpoint.exists():
            weights, moments, mrrs, best = torch.load(checkpoint)
            self.net.load_state_dict(weights)
            optimiser.load_state_dict(moments)
        mlflow.log_param("training_spectra", len(data))
        mean = unpack_fingerprints(data.fingerprints).mean(axis=0)
        while len(mrrs) < self.epochs and len(mrrs) - np.argmax([0, *mrrs]) < self.patience:
            random = np.random.default_rng([training.seed, len(mrrs)])
            for rows in random.choice(len(data), (self.steps, 128), p=data.weights):
                spectra, peaks = data.spectra.iloc[rows], data.peaks(rows)
                x = np.array([features(*peaks[i], mz) for i, mz in enumerate(spectra.precursor_mz)])
                y = unpack_fingerprints(data.fingerprints[spectra.structure]) - mean
                loss = 1 - torch.cosine_similarity(self.net(torch.tensor(x)), torch.tensor(y).float()).mean()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            mrrs.append(fold.mrr(self))
            mlflow.log_metrics({"loss": loss.item(), "validation_mrr": mrrs[-1]}, step=len(mrrs))
            best = copy.deepcopy(self.net.state_dict()) if mrrs[-1] == max(mrrs) else best
            torch.save(
                [self.net.state_dict(), optimiser.state_dict(), mrrs, best], checkpoint.with_suffix(".new")
            )
            checkpoint.with_suffix(".new").replace(checkpoint)  # so that a kill leaves no half file
        self.net.load_state_dict(best)
        return self.net

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        x = np.array([features(s.mz, s.intensity, s.precursor_mz) for s in query.spectra])
        predicted = self.net(torch.tensor(x)).mean(dim=0).detach().numpy()
        bits = unpack_fingerprints(candidates.fingerprints)
        return (bits * predicted).sum(axis=1) / np.sqrt(bits.sum(axis=1) + 1)
