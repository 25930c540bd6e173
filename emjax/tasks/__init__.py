"""What a labelling is. A model gives the scores; its task says how they are supervised, decoded and evaluated."""
