"""A model together with the code that serves it, laid out as AWS's inference images expect."""
