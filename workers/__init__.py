"""Ray and MLflow glue."""
