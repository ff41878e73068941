"""RPLH's study: agents on a grid move boxes to targets, while spies obstruct them."""
