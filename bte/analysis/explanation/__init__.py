"""Finding how two sets of episodes differ, and checking it on episodes that were held out."""
