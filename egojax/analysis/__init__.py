"""Looking into trained models, and small experiments with gradient estimators."""

from egojax.analysis.batches import read_batch
from egojax.analysis.categorical_vae import train_vae
from egojax.analysis.curves import Curves
from egojax.analysis.explaining import explain, explain_clips
from egojax.analysis.glc_attention import correlation_maps, global_attention
from egojax.analysis.heads import cache_features, pretrained_model, train_heads
from egojax.analysis.latent import compare_estimators, sweep_estimators

__all__ = [
    "Curves",
    "cache_features",
    "compare_estimators",
    "correlation_maps",
    "explain",
    "explain_clips",
    "global_attention",
    "pretrained_model",
    "read_batch",
    "sweep_estimators",
    "train_heads",
    "train_vae",
]
