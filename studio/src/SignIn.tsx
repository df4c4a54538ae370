import { KeyRound } from "lucide-react";
import { useState } from "react";
import { credentials } from "./api/http";
import { Button, Empty, Problem } from "./ui/basics";
import { Form } from "./ui/Editor";

export function SignIn({ refusal, onChange }: { refusal: Error; onChange: () => void }) {
  const [isToken, setIsToken] = useState(false);
  const [secret, setSecret] = useState("");
  function submit() {
    const text = secret.trim();
    credentials.set(isToken ? { authorization: `Bearer ${text}` } : { "x-api-key": text });
    onChange();
  }
  return (
    <main>
      <Empty icon={KeyRound} title="This server needs credentials">
        <p>They are kept in this tab until you close it.</p>
        <Form className="stack sign-in" onSubmit={submit}>
          <label className="field">
            {isToken ? "Bearer token" : "API key"}
            <input
              type="password"
              autoComplete="off"
              required
              pattern="[ -~]+"
              title="A header can hold only ASCII characters."
              value={secret}
              onChange={(event) => setSecret(event.target.value)}
            />
          </label>
          <label className="check">
            <input type="checkbox" checked={isToken} onChange={() => setIsToken(!isToken)} />
            Send it in the Authorization header
          </label>
          {credentials.exist() && <Problem error={refusal} />}
          <Button type="submit" look="primary">
            Sign in
          </Button>
        </Form>
      </Empty>
    </main>
  );
}
