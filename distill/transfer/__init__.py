"""Making the text and the pairs on which a student imitates its teacher."""
