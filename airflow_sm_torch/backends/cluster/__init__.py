"""What the back ends of clusters share: their engines start a command on machines of the user's own."""
