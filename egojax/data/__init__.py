"""Video decoding, gaze readers, sampling, augmentation and the Grain pipeline."""
