"""The models of Chen et al. (2021), and the pretrained checkpoints that they and the students start from."""
