"""Making a mined prompt fair: it names all that the tests need from the fix, and nothing else."""
