-- For a message that can be edited, this tells its versions apart.
ALTER TABLE seen ADD COLUMN note TEXT;
