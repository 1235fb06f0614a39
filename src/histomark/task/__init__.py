"""Classes, the tissue that each may hold, and how labels are spelt."""
