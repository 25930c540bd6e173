from emjax.data.formats.writing import Prediction


def filled(document, labels):
    """What `predict` would write."""
    return "".join(document.fill(Prediction([*{label for own in labels for label in own}], labels)))
