"""What the source says, read with `ast`. Every module is public: transforms and the verifier use the same ones."""
