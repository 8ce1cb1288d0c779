"""Works with a model folder: loading, predicting, importing and exporting."""
