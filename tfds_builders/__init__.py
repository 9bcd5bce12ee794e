"""TFDS builders: one for each dataset, on one base. They need neither TensorFlow nor Beam."""
