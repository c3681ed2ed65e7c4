"""Losses, each a mean over all its terms."""

from typing import Any

import lazytensor as lt
from lazytensor._arguments import non_negative
from lazytensor._language import promotion
from lazytensor._language.errors import public
from lazytensor._language.promotion import as_tensor, inexact
from lazytensor._language.tensor import Tensor
from lazytensor._vectors import products, real_like
from lazytensor.nn._activations import softplus


def _error(predictions: Any, targets: Any) -> Any:
    predicted, wanted = inexact(predictions), as_tensor(targets)
    if predicted.shape != wanted.shape:
        raise ValueError(
            f"The predictions have shape {predicted.shape}, but the targets {wanted.shape}.\n"
            "Reshape one: broadcasting would compare each prediction with other rows' targets."
        )
    return predicted - (wanted if wanted.dtype.kind in "fc" else wanted.astype(predicted.dtype))


def _within(labels: Tensor, most: int, message: str) -> Tensor:
    is_valid = (labels >= 0) & (labels <= most)
    return Tensor(promotion.checked(labels._node, is_valid._node, ValueError, message))


@public
def mean_squared_error(predictions: Any, targets: Any) -> Tensor:
    """The mean of |prediction - target|^2."""
    error = _error(predictions, targets)
    return lt.mean(products(error, error))


@public
def mean_absolute_error(predictions: Any, targets: Any) -> Tensor:
    """The mean of |prediction - target|."""
    return lt.mean(abs(_error(predictions, targets)))


@public
def huber(predictions: Any, targets: Any, delta: Any = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and linear beyond."""
    size = abs(_error(predictions, targets))
    delta = real_like(non_negative(delta, "delta", strict=True), size)
    return lt.mean(lt.where(size <= delta, size * size / 2, delta * (size - delta / 2)))


@public
def cross_entropy(logits: Any, labels: Any) -> Tensor:
    """The mean of -log softmax(logits)[label], with the classes along the last axis.

    `labels` are integers from 0, or else probabilities in the shape of `logits`.
    """
    scores, labels = inexact(logits), as_tensor(labels)
    are_indices = labels.dtype.kind != "f"
    if not scores.ndim or labels.shape != (scores.shape[:-1] if are_indices else scores.shape):
        raise ValueError(
            f"The labels are {labels._value.type}, but the logits have shape {scores.shape}.\n"
            f"Give integers of shape {scores.shape[:-1]}, or probabilities of shape {scores.shape}."
        )
    surprise, classes = -lt.log_softmax(scores, axis=-1), scores.shape[-1]
    if are_indices:
        message = (
            f"The labels must be from 0 to {classes - 1}, as the logits have {classes} classes.\n"
            "Renumber them with np.unique(labels, return_inverse=True), or widen the last layer."
        )
        is_true = _within(labels, classes - 1, message)[..., None] == lt.arange(classes)
        terms = lt.where(is_true, surprise, 0)
    else:
        chances = _within(labels, 1, "Labels that are probabilities must be from 0 to 1.")
        terms = chances * lt.where(chances == 0, 0, surprise)  # a logit may be -inf
    return lt.mean(lt.sum(terms, axis=-1))


@public
def binary_cross_entropy(logits: Any, labels: Any) -> Tensor:
    """The cross-entropy of sigmoid(logits), for labels from 0 to 1 in the same shape."""
    scores, labels = inexact(logits), as_tensor(labels)
    if labels.shape != scores.shape:
        raise ValueError(f"The labels have shape {labels.shape}, but the logits {scores.shape}.")
    message = "The labels must be from 0 to 1.\nFor labels of -1 and 1, pass `labels > 0`."
    chances = _within(labels, 1, message).astype(scores.dtype)
    # By symmetry, so that a confident and correct logit does not cancel against its softplus.
    negative = lt.where(scores > 0, -scores, scores)
    return lt.mean(softplus(negative) - lt.where(scores > 0, 1 - chances, chances) * negative)
